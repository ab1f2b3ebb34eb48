"""The colours of maps and verdicts, the same in the window and in reports."""

GOOD_COLOUR, DEFECT_COLOUR, DOUBT_COLOUR = "#2b9cd8", "#f0562e", "#e0a800"
OUTLINE_COLOUR = "#00e5ff"
TYPE_COLOURS = ("#ff3dc8", "#ff9f1c", "#9b7bff", "#f4e04d", "#ff6b6b", "#4dd0e1", "#c98b5b")

# Position along the scale, to red, green, blue and opacity. The low end is see-through.
HEAT = {
    0.0: (0.8, 0.0, 0.3, 0.0),
    0.15: (0.9, 0.1, 0.1, 0.45),
    0.6: (1.0, 0.55, 0.0, 0.6),
    1.0: (1.0, 0.95, 0.2, 0.7),
}
SIGNED = {
    0.0: (0.1, 0.5, 1.0, 0.7),
    0.5: (0.5, 0.3, 0.6, 0.0),
    0.75: (1.0, 0.2, 0.1, 0.55),
    1.0: (1.0, 0.95, 0.2, 0.7),
}
