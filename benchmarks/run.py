"""Time every feature through every interface, against the peers, and print Markdown tables.

python benchmarks/run.py [PART ...] [--notes FILE] [--medspacy PYTHON] [--megabytes 16]

Run it while nothing else does. Throughput is for one worker, and excludes the time of a one-note run.
"""

import argparse
import gzip
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import pandas as pd
from inputs import SHAPES, load_source_text, write_notes

import notesift
from notesift.api.demo import write_demo_files
from notesift.cli.demo import TOUR
from notesift.nlp.concepts.vocabulary import EMBEDDED_VOCABULARY_PATH, Vocabulary

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
MODELS = ("goc", "icd9", "findings", "followup")
JOBS = {"annotate": "annotate"} | {name: f"label -m {name}" for name in MODELS}
JOBS["all four"] = "label " + " ".join(f"-m {name}" for name in MODELS)


def measure_call(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def measure_command(line):
    """Return the wall-clock seconds of the notesift command `line`."""
    start_time = time.perf_counter()
    process = subprocess.run([sys.executable, "-m", "notesift", *shlex.split(line)], capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"notesift {line}\n{process.stderr}")
    return time.perf_counter() - start_time


def print_table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else cell for cell in row)} |", flush=True)


class BenchmarkSuite:
    def __init__(self, options):
        self.options = options
        source = load_source_text(options.notes)
        self.megabytes = {
            shape: write_notes(Path(f"{shape}.csv"), source, shape, int(options.megabytes * 1e6 / length))
            for shape, length in SHAPES.items()
        }
        write_notes(Path("one.csv"), source, "typical", 1)
        write_notes(Path("small.csv"), source, "typical", 500)
        self.frame = pd.read_csv("typical.csv")
        write_demo_files(".")

    def measure_startup(self, job, output="out.jsonl"):
        return measure_command(f"{job} one.csv -o {output} --overwrite --workers 1")

    def measure_throughput(self, job, source="typical.csv", output="out.jsonl", megabytes=None):
        seconds = measure_command(f"{job} '{source}' -o {output} --overwrite --workers 1") - self.measure_startup(
            job, output
        )
        return (megabytes or self.megabytes.get(Path(source).stem, self.megabytes["typical"])) / seconds

    def benchmark_shapes(self):
        terms = [term for term in Vocabulary.load(EMBEDDED_VOCABULARY_PATH).terms if len(term) > 3]
        Path("terms.txt").write_text("\n".join(terms[:: max(len(terms) // 40_000, 1)]), encoding="utf-8")

        def measure_peer(name, python):
            line = [python, BENCHMARK_DIRECTORY / "peers.py", name, "terms.txt"]
            return name, "", *(float(subprocess.check_output([*line, f"{shape}.csv", "4"])) for shape in SHAPES)

        def iter_rows():
            for name, job in JOBS.items():
                yield (
                    name,
                    self.measure_startup(job),
                    *(self.measure_throughput(job, f"{shape}.csv") for shape in SHAPES),
                )
            yield measure_peer("negspacy", sys.executable)
            if self.options.medspacy:
                yield measure_peer("medspacy", self.options.medspacy)

        print_table("Command line, MB/s", ("", "one note, s", *SHAPES), iter_rows())

    def benchmark_formats(self):
        Path("typical.csv.gz").write_bytes(gzip.compress(Path("typical.csv").read_bytes(), 6))
        self.frame.to_json("typical.jsonl", orient="records", lines=True)
        self.frame.to_parquet("typical.parquet")
        self.frame.replace(r"[\x00-\x08\x0b-\x1f]", " ", regex=True).to_excel("typical.xlsx", index=False)
        Path("typical").mkdir()
        for index, text in enumerate(self.frame["TEXT"]):
            Path("typical", f"{index}.txt").write_text(text, encoding="utf-8")
        sources = ("typical.csv.gz", "typical.jsonl", "typical.parquet", "typical.xlsx", "typical")
        cases = [("goc", source, "out.jsonl") for source in sources]
        cases += [(job, "typical.csv", output) for job in ("goc", "annotate") for output in ("out.csv", "out.parquet")]
        rows = (
            (job, source, output, self.measure_throughput(JOBS[job], source, output)) for job, source, output in cases
        )
        omop = (
            "annotate --omop",
            "typical.csv",
            "out.csv",
            self.measure_throughput("annotate --omop", output="out.csv"),
        )
        print_table("Formats", ("job", "from", "to", "MB/s"), (*rows, omop))

    def benchmark_trained(self):
        reports = self.frame[:2_000].assign(TEXT=lambda frame: frame["TEXT"].str[:400])
        codes = [";".join(row["labels"]["icd9"]) for row in notesift.label(list(reports["TEXT"]), "icd9")]
        reports.assign(codes=codes).query("codes != ''").to_csv("coded.csv", index=False)
        small_megabytes = pd.read_csv("small.csv")["TEXT"].str.len().sum() / 1e6
        methods = [("goc", "annotations.csv", method) for method in ("bow-exact", "bow", "linear", "encoder")]
        methods += [("icd9", "coded.csv", method) for method in ("similarity", "linear", "encoder")]

        def iter_rows():
            for task, annotations, method in methods:
                seconds = measure_command(f"train {task} {annotations} -o {task}-{method} --method {method}")
                job = f"label -m {task}-{method}"
                rate = (
                    self.measure_throughput(job, "small.csv", megabytes=small_megabytes)
                    if method == "encoder"
                    else self.measure_throughput(job)
                )
                yield f"{task} {method}", seconds, self.measure_startup(job), rate
            Path("keywords.csv").write_text("label,phrase\nLIM,DNR\nLIM,do not intubate\nFAM,family meeting\n")
            yield (
                "keyword list",
                "",
                self.measure_startup("label -m keywords.csv"),
                self.measure_throughput("label -m keywords.csv"),
            )

        print_table("Trained models", ("", "train, s", "one note, s", "MB/s"), iter_rows())

    def benchmark_python(self):
        texts, nlp = list(self.frame["TEXT"]), notesift.load()
        calls = {
            "label(strings)": lambda count: notesift.label(texts[:count], "goc"),
            "label(DataFrame)": lambda count: notesift.label(self.frame[:count], "goc"),
            "annotate(strings)": lambda count: notesift.annotate(texts[:count]),
            "annotate(DataFrame)": lambda count: notesift.annotate(self.frame[:count]),
            "load().pipe": lambda count: sum(1 for _ in nlp.pipe(texts[:count])),
        }
        rows = (
            (
                name,
                1e3 * min(measure_call(call, 1) for _ in range(20)),
                self.megabytes["typical"] / measure_call(call, len(texts)),
            )
            for name, call in calls.items()
        )
        print_table("Python", ("", "one note, ms", "MB/s"), rows)

    def benchmark_spark(self):
        from pyspark.sql import SparkSession

        os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
        self.frame.to_parquet("spark.parquet")
        with SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate() as spark:

            def label_notes(notes):
                notesift.label_spark(notes, "goc").write.format("noop").mode("overwrite").save()

            notes = spark.read.parquet("spark.parquet")
            first_note_seconds = measure_call(label_notes, notes.limit(1))
            print_table(
                "Spark, one core",
                ("first note, s", "MB/s"),
                [(first_note_seconds, self.megabytes["typical"] / measure_call(label_notes, notes))],
            )

    def benchmark_tools(self):
        lines = [line for step in TOUR.values() for line in step]
        print_table("The demo's commands", ("", "s"), ((f"`{line}`", measure_command(line)) for line in lines))

    def benchmark_http(self):
        notes = ["--notes", self.options.notes] if self.options.notes else []
        print("\n### HTTP\n", flush=True)
        subprocess.run([sys.executable, BENCHMARK_DIRECTORY / "http_load.py", *notes], check=False)

    def benchmark_vocabulary(self):
        print("\n### A million terms\n", flush=True)
        subprocess.run([sys.executable, BENCHMARK_DIRECTORY / "vocabulary.py", "typical.csv"], check=True)


PARTS = ("shapes", "formats", "trained", "python", "spark", "tools", "http", "vocabulary")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--notes", type=lambda path: Path(path).resolve(), help="source notes; by default the demo's")
    parser.add_argument("--medspacy", type=os.path.abspath, help="the Python of an environment that has medspaCy")
    parser.add_argument("--megabytes", type=float, default=16, help="the size of each large input")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        suite = BenchmarkSuite(arguments)
        for part in arguments.parts or PARTS:
            getattr(suite, f"benchmark_{part}")()
