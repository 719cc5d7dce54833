"""The kinds of panel that the dashboards use, and their layout.

No panel can be made without a unit and a line on how to read it.
"""

from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, table
from grafana_foundation_sdk.builders import timeseries as series
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode, HeatmapColorScale
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
GRID_COLUMNS = 24

Panel = series.Panel | stat.Panel | heatmap.Panel | table.Panel
Kind = TypeVar("Kind", series.Panel, stat.Panel, heatmap.Panel, table.Panel)


class Section:
    """A heading, and lines of panels that share the width evenly."""

    def __init__(self, title: str, *lines: list[Panel]) -> None:
        self.title = title
        self.lines = lines


def query(expression: str, place: int = 0) -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expression).ref_id(ascii_uppercase[place]).datasource(SOURCE)


def labelled(panel: Kind, title: str, unit: str, reading: str) -> Kind:
    return panel.title(title).unit(unit).description(reading).datasource(SOURCE).height(8)


def steps(base: str, limit: float | None, beyond: str) -> dashboard.ThresholdsConfig:
    colours = [model.Threshold(color=base)]
    if limit is not None:
        colours.append(model.Threshold(value=limit, color=beyond))
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(colours)


def graph(
    title: str, unit: str, reading: str, lines: dict[str, str], limit: float | None = None
) -> series.Panel:
    """`lines` has an expression for each legend. `limit` is drawn as a dashed line."""
    legend = common.VizLegendOptions().show_legend(True)
    legend.display_mode(options.LegendDisplayMode.LIST).placement(options.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI)
    panel = labelled(series.Panel(), title, unit, reading).min(0).fill_opacity(10)
    panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
    panel.legend(legend).tooltip(tooltip.sort(options.SortOrder.DESCENDING))
    for place, (name, expression) in enumerate(lines.items()):
        panel.with_target(query(expression, place).range().legend_format(name))
    if limit is not None:
        dashed = common.GraphThresholdsStyleConfig().mode(options.GraphThresholdsStyleMode.DASHED)
        panel.thresholds(steps("green", limit, "red")).thresholds_style(dashed).axis_soft_max(limit)
    return panel


def stack(title: str, unit: str, reading: str, lines: dict[str, str]) -> series.Panel:
    """A graph of parts that add up to a whole. The first of `lines` is at the bottom."""
    stacking = common.StackingConfig().mode(options.StackingMode.NORMAL)
    return graph(title, unit, reading, lines).stacking(stacking).fill_opacity(70)


def figure(
    title: str, unit: str, reading: str, expression: str, red_from: float | None = None
) -> stat.Panel:
    """The value now. It is instant, so that a broker that has gone leaves no old figure."""
    return (
        labelled(stat.Panel(), title, unit, reading)
        .height(4)
        .with_target(query(expression).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .graph_mode(options.BigValueGraphMode.NONE)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
        .thresholds(steps("text" if red_from is None else "green", red_from, "red"))
    )


def heat(title: str, unit: str, reading: str, buckets: str) -> heatmap.Panel:
    """`buckets` has a series for each `le`."""
    colours = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges")
    colours.fill("dark-orange").scale(HeatmapColorScale.EXPONENTIAL).exponent(0.5).steps(64)
    target = query(buckets).range().format(PromQueryFormat.HEATMAP).legend_format("{{le}}")
    return (
        labelled(heatmap.Panel(), title, unit, reading)
        .with_target(target)
        .max_data_points(120)
        .calculate(False)
        .color(colours)
        .filter_values(heatmap.FilterValueRange().le(1e-9))
        .y_axis(heatmap.YAxisConfig().unit(unit).axis_placement(options.AxisPlacement.LEFT))
        .cell_values(heatmap.CellValues().unit("ops"))
        .mode(options.TooltipDisplayMode.SINGLE)
    )


def ranking(title: str, unit: str, reading: str, column: str, expression: str) -> table.Panel:
    """A row for each series now, the largest first."""
    columns = {"excludeByName": {"Time": True}, "renameByName": {"Value": column}}
    return (
        labelled(table.Panel(), title, unit, reading)
        .with_target(query(expression).instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=columns))
        .override_by_field_type("string", [model.DynamicConfigValue(id_val="unit", value="string")])
        .sort_by([common.TableSortByFieldState().display_name(column).desc(True)])
    )


def choice(name: str, title: str, among: str, label: str) -> dashboard.QueryVariable:
    """A variable for any of the values that `label` has `among` some series."""
    return (
        dashboard.QueryVariable(name)
        .label(title)
        .datasource(SOURCE)
        .query(f"label_values({among}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .current(model.VariableOption(text="All", value="$__all"))
    )


def board(
    name: str, title: str, sections: list[Section], *variables: dashboard.QueryVariable
) -> model.Dashboard:
    others = dashboard.DashboardLink("Flushline").type(model.DashboardLinkType.DASHBOARDS)
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    result = (
        dashboard.Dashboard(f"Flushline: {title}")
        .uid(f"flushline-{name}")
        .tags(["flushline"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.tags(["flushline"]).include_vars(True).keep_time(True))
        .with_variable(source)
        .with_variable(choice("instance", "Broker", "flushline_serving", "instance"))
    )
    for variable in variables:
        result.with_variable(variable)
    for section in sections:
        result.with_row(dashboard.Row(section.title))
        for line in section.lines:
            assert GRID_COLUMNS % len(line) == 0, f"a line of {section.title} leaves a gap"
            for panel in line:
                result.with_panel(panel.span(GRID_COLUMNS // len(line)))
    built = result.build()
    for number, placed in enumerate(built.panels or [], 1):
        placed.id_val = number
    return built
