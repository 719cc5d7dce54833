"""Writes grafana/dashboards from the modules here, through Grafana's own typed builders."""

import argparse
import json
import sys
from pathlib import Path

import durability
import overview
import replication
import topics
from grafana_foundation_sdk.cog.encoder import JSONEncoder

DIRECTORY = Path(__file__).resolve().parent.parent / "dashboards"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 grafana/generator", description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if a file is out of date")
    check = parser.parse_args().check
    for module in (overview, durability, topics, replication):
        path = DIRECTORY / f"{module.__name__}.json"
        text = json.dumps(module.DASHBOARD, cls=JSONEncoder, indent=2) + "\n"
        if not check:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path} is out of date; run: {parser.prog}")


main()
