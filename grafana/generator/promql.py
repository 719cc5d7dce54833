"""Pieces of queries. Each selects the brokers that the dashboard's variable names."""


def now(metric: str, *labels: str) -> str:
    """The names of the broker's own metrics are given without their prefix."""
    prefix = "" if metric == "up" or metric.startswith(("process_", "kafka_")) else "flushline_"
    return prefix + metric + "{" + ", ".join(['instance=~"$instance"', *labels]) + "}"


def rate(metric: str, *labels: str) -> str:
    return f"rate({now(metric, *labels)}[$__rate_interval])"


def total(expression: str, by: str = "") -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def buckets(histogram: str) -> str:
    return total(rate(f"{histogram}_bucket"), "le")


def quantile(share: float, histogram: str) -> str:
    return f"histogram_quantile({share}, {buckets(histogram)})"


def percentiles(histogram: str) -> dict[str, str]:
    shares = {"p50": 0.5, "p99": 0.99, "p99.9": 0.999}
    return {name: quantile(share, histogram) for name, share in shares.items()}


def mean(histogram: str, *labels: str) -> str:
    parts = (total(rate(f"{histogram}_{part}", *labels)) for part in ("sum", "count"))
    return " / ".join(parts)
