// Facts about the machine, as this process may use it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "runtime/affinity.h"

namespace tandem {

// `root` is where /proc and /sys are found. Both cgroup versions are read.

// The host's CPUs, cut to the cgroup's quota.
int cpu_quota(const std::filesystem::path& root = "/", int host_cpus = cpus_for_kernels());
// The bytes that can still be touched before the kernel kills or throttles the process. Swap does
// not count.
int64_t available_host_memory(const std::filesystem::path& root = "/");

int64_t peak_resident_bytes();
int64_t resident_bytes();
// The part of it that files back: the program and its libraries.
int64_t resident_file_bytes();
// The part of it in a mapping of whole pages.
int64_t resident_bytes_in(const void* mapping, int64_t bytes);
const std::string& cpu_model();

// Takes the memory out of all of the CPU's caches, if that has a quick way to.
void evict(std::span<const std::byte> memory);

}  // namespace tandem
