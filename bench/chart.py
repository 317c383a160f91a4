"""An SVG with one bar for each target, whose length is the figure as a share of that target."""

from html import escape

from bench.figures import is_missed, number, unit_of_target, worst_standing

WIDTH, MARGIN, HEADER, PITCH, BAR_HEIGHT = 820, 14, 50, 22, 14
ZERO, TARGET, LONGEST = 130, 390, 480  # Where a bar starts, where it meets its target, and where it is cut off.
MET, MISSED, INK, FAINT = "#2a6fb0", "#c8480f", "#1f2328", "#59636e"


def render(measured):
    """Takes pairs of a Row and its Run."""
    shown = [(row, run) for row, run in measured if row.target and worst_standing(row.target, run) is not None]
    bottom = HEADER + PITCH * len(shown)
    height = bottom + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
            ' font-family="sans-serif" font-size="13">',
            f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#ffffff"/>',
            _text(MARGIN, 22, "dlrun against its targets: shorter is better", INK, 'font-weight="bold"'),
            *(part for index, pair in enumerate(shown) for part in _bar(*pair, HEADER + PITCH * index)),
            _text(TARGET, HEADER - 8, "target", FAINT, 'text-anchor="middle"'),
            f'<path d="M{TARGET} {HEADER - 4}V{bottom}" stroke="{INK}" stroke-dasharray="4 3"/>',
            "</svg>\n",
        ]
    )


def _bar(row, run, top):
    value, limit, missed = worst_standing(row.target, run), row.target.limit, is_missed(row, run)
    length = min(max((TARGET - ZERO) * value / limit, 1), LONGEST - ZERO)
    caption = f"{'missed: ' if missed else ''}{number(value)} {unit_of_target(row)} (target {limit:g})"
    caption += ", simulated" if row.name.startswith("sim-") else ""
    return [
        _text(ZERO - 8, top + 12, row.name, INK, 'text-anchor="end"'),
        f'<rect x="{ZERO}" y="{top}" width="{length:.0f}" height="{BAR_HEIGHT}" fill="{MISSED if missed else MET}"/>',
        _text(LONGEST + 8, top + 12, caption, MISSED if missed else INK),
    ]


def _text(x, y, content, colour, *attributes):
    return " ".join([f'<text x="{x}" y="{y}" fill="{colour}"', *attributes]) + f">{escape(content)}</text>"
