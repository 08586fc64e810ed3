import html
from collections.abc import Sequence

Rows = Sequence[Sequence[object]]


class Table:
    """A result that prints as a table, and in a notebook as a page."""

    def rows(self) -> Rows:
        raise NotImplementedError

    def __repr__(self) -> str:
        cells = [[" ".join(str(cell).split()) for cell in row] for row in self.rows()]
        width = max(len(row[0]) for row in cells)
        return "\n".join("  ".join([row[0].ljust(width), *row[1:]]).rstrip() for row in cells)

    def _repr_html_(self) -> str:
        def line(row: Sequence[object]) -> str:
            return "".join(f'<td style="text-align: left">{html.escape(str(c))}</td>' for c in row)

        return "<table>" + "".join(f"<tr>{line(row)}</tr>" for row in self.rows()) + "</table>"
