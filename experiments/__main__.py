"""Runs one experiment, and prints each published claim beside what was measured."""

import argparse
import importlib
import shutil
import sys
from pathlib import Path

import jaxrl
from experiments.findings import markdown
from experiments.lab import Lab

HERE = Path(__file__).parent
NAMES = sorted(script.parent.name for script in HERE.glob("*/experiment.py"))


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("name", choices=NAMES, type=str.lower)
    sizes = parser.add_mutually_exclusive_group()
    for size, purpose in (("quick", "only to see that it runs"), ("full", "for an accelerator")):
        sizes.add_argument(f"--{size}", dest="size", action="store_const", const=size, help=purpose)
    parser.add_argument(
        "--out", type=Path, default=Path("runs/experiments"), help="default: %(default)s"
    )
    parser.add_argument("--keep", action="store_true", help="copy the results beside the script")
    given = parser.parse_args()

    if given.keep and given.size:
        parser.error("--keep is for the default size")
    size = given.size or "default"
    lab = Lab(given.out.absolute() / given.name / size, size)
    experiment = importlib.import_module(f"experiments.{given.name}.experiment")
    findings = experiment.run(lab)

    text = markdown(given.name, experiment.__doc__ or "", findings, lab)
    (lab.folder / "results.md").write_text(text, "utf-8")
    findings.figure.savefig(lab.folder / "figure.png", dpi=110)
    if given.keep:
        for name in ("results.md", "figure.png"):
            shutil.copy(lab.folder / name, HERE / given.name)
    print(text)
    jaxrl.report(*lab.compared, out=lab.folder / "report.html")
    print(f"results.md, figure.png and report.html are in {lab.folder}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except jaxrl.UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("Stopped. The same command continues from here.", file=sys.stderr)
        sys.exit(130)
