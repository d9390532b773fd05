"""Just enough SVG for our charts, in files a tenth the size that a plotting library writes."""

from pathlib import Path
from xml.sax.saxutils import escape


class Drawing:
    def __init__(self, width: float, height: float, title: str) -> None:
        self._parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#222">',
            f"<title>{escape(title)}</title>",
        ]
        self.add("rect", width=width, height=height, fill="#fff")
        self.text(12, 22, title, font_size=15, font_weight="bold")

    def add(self, tag: str, content: str = "", **attributes: float | str) -> None:
        written = "".join(
            f' {name.replace("_", "-")}="{value if isinstance(value, str) else round(value, 1)}"'
            for name, value in attributes.items()
        )
        ending = f">{escape(content)}</{tag}>" if content else "/>"
        self._parts.append(f"<{tag}{written}{ending}")

    def text(self, x: float, y: float, content: str, /, **style: float | str) -> None:
        self.add("text", content, x=x, y=y, **style)

    def legend(self, x: float, y: float, colours: dict[str, str]) -> None:
        for label, colour in colours.items():
            self.add("rect", x=x, y=y - 10, width=11, height=11, fill=colour)
            self.text(x + 16, y, label)
            x += 36 + 6.5 * len(label)

    def save(self, path: Path) -> None:
        path.write_text("\n".join([*self._parts, "</svg>\n"]), encoding="utf-8")
