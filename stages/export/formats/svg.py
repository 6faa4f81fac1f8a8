"""The rules as an SVG image."""

from ....model import RuleSet
from ....pipeline import Format
from ..plots.choice import build_model_chart
from ..plots.diagram import Diagram
from ..plots.layout import layout_diagram
from ..plots.points import PointsChart
from ..templating import render_template


class Svg(Format):
    """A picture of the tree, of the list as a flow chart, or of the points."""

    name = "svg"
    allows_transforms = True

    def render(self, rules: RuleSet) -> str:
        return render_svg(build_model_chart(rules), standalone=True)


def render_svg(chart: Diagram | PointsChart, standalone: bool = False) -> str:
    if isinstance(chart, PointsChart):
        return render_template(
            "points.svg.j2", chart=chart, drawing=chart.build_drawing(standalone), alone=standalone
        )
    return render_template(
        "picture.svg.j2", drawing=layout_diagram(chart, standalone), alone=standalone
    )
