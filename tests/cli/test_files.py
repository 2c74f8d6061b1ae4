"""The commands read what a file means, or say what is in doubt."""

import datetime
import gzip
import io
import os
import re
import signal
import subprocess
import sys
import traceback
import unicodedata
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from twins import close

import fastanova as fa
from fastanova.cli import main as cli
from fastanova.runtime.messages import Hint

Y = [9.1, 8.4, 9.6, 8.8, 5.2, 4.7, 6.1, 5.5, 5.0, 5.9, 4.4, 5.6]
IDS = [f"S_{k}" for k in range(12)]
GROUPS = ["a", "b"] * 6
VALUES = np.round(np.sin(np.arange(36.0) ** 2).reshape(3, 12), 3)
DOSAGES = np.arange(36).reshape(3, 12) ** 2 // 7 % 3


def write(name, rows, sep="\t"):
    text = "".join(f"{row if isinstance(row, str) else sep.join(map(str, row))}\n" for row in rows)
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    return name


def parsed(text):
    return pd.read_csv(io.StringIO(text), sep="\t", dtype={"response": str, "predictor": str})


def save(frame, ending):
    name = f"d.{ending}"
    {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[ending](name)
    return name


@pytest.fixture
def sheet(run):
    return write("samples.tsv", [["id", "group"], *zip(IDS, GROUPS, strict=True)])


def through_each_command(run, column, *options):
    """The p-value of a numeric x, adjusted for the column, and the messages."""
    frame = pd.DataFrame({"g": column, "x": VALUES[0]}, pd.Index(IDS, name="id"))
    frame.assign(y=Y).to_csv("t.csv"), frame.to_csv("s.csv"), frame[["g"]].to_csv("c.csv")
    frame[["x"]].to_csv("x.csv"), frame.assign(y=Y)[["y"]].to_csv("y.csv")
    for words in (
        "table t.csv y~g+x -o out.tsv",
        "screen y.csv --samples s.csv ~g+x --term x -o out.tsv",
        "scan x.csv y.csv --covariates c.csv -o out.tsv",
    ):
        messages = run(*words.split(), *options)[1]
        yield pd.read_csv("out.tsv", sep="\t").p_value.dropna().iloc[-1], messages


@pytest.mark.parametrize(
    ("labels", "options", "levels", "said"),
    [
        (["null", "het", "wt"], [], [0, 1, 2], "'null' is a level of g"),
        (["N/A", "-", "None"], ["--factor", "g"], [0, 1, 2], "'N/A' is a level of g"),
        (["null", "het", "wt"], ["--na", "null"], [None, 1, 2], "leaving out 4 without g"),
        (["NA", "EU", "APAC"], [], [None, 1, 2], "of 12 rows, leaving out 4 without g"),
        (["NA", "EU", "APAC"], ["--keep-na"], [0, 1, 2], ""),
        (["Zürich", unicodedata.normalize("NFD", "Zürich"), "Bern"], [], [0, 0, 1], ""),
        (["1.1", "1.10", "007"], ["--factor", "g"], [0, 1, 2], "kept apart"),
        (["TRUE", "false", "True"], [], [0, 1, 0], ""),
        (["1/2/2024", "2/1/2024", "3/1/2024"], ["--factor", "g"], [0, 1, 2], ""),
    ],
)
def test_labels_stay_as_typed(run, labels, options, levels, said):
    data = {"g": levels * 4, "x": VALUES[0], "y": Y}
    for p, messages in through_each_command(run, labels * 4, *options):
        close(p, fa.lm("y ~ factor(g) + x", data).test("x").p)
        assert said in messages


def test_the_formula_makes_a_factor(run):
    codes = ["007", "7", "NaN"] * 4
    write("d.csv", [["y", "code"], *zip(Y, codes, strict=True)], ",")
    expected = fa.lm("y ~ factor(code)", {"y": Y, "code": codes}).anova()
    assert run("table", "d.csv", "y ~ factor(code)")[0] == f"{expected}\n"
    assert "Response: 007" in run("table", "d.csv", "y ~ 1", "--by", "code")[0]
    assert re.search("Residuals +10", run("table", "d.csv", 'y ~ I(code == "007")')[0])


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
def test_a_file_gives_the_librarys_result(run, ending):
    days = [datetime.date(2024, 3, 1 + k // 4) for k in range(12)]
    frame = pd.DataFrame({"y": Y, "flag": VALUES[0] > 0, "dose": [10.0, 5, 0.5] * 4, "day": days})
    name = save(frame, ending)
    for formula in ("y ~ flag * factor(dose)", "flag ~ y", "y ~ I(2 * flag) + factor(day)"):
        assert run("table", name, formula)[0] == f"{fa.lm(formula, frame).anova()}\n"
    assert re.search(r"'day' (holds|has type) date", run("table", name, "y ~ day", status=1)[1])
    assert "day        2" in run("table", name, "y ~ day", "--factor", "day")[0]


@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())],
)
@pytest.mark.parametrize("options", [[], ["--factor", "g"]])
def test_na_in_any_text_of_a_parquet_file(run, kind, options):
    parquet.write_table(pa.table({"y": Y, "g": pa.array(["a", "b", "?"] * 4, kind)}), "d.parquet")
    out, err = run("table", "d.parquet", "y ~ g", "--na", "?", *options)
    assert out == f"{fa.lm('y ~ g', {'y': Y, 'g': ['a', 'b', None] * 4}).anova()}\n"
    assert "4 without g" in err


def test_categories_of_numbers_in_a_parquet_file(run):
    frame = pd.DataFrame({"y": Y, "g": pd.Categorical([1, 2, 3] * 4)})
    assert run("table", save(frame, "parquet"), "y ~ g")[0] == f"{fa.lm('y ~ g', frame).anova()}\n"


@pytest.mark.parametrize("separator", ";\t")
def test_points_that_may_be_thousands(run, sheet, separator):
    cells = ["820", "905", "990", "1.100"] * 3
    write("d.csv", [["x", "y"], *enumerate(cells)], separator)
    write("m.csv", [["id", *IDS], ["g", *cells]], separator)
    for words in (["table", "d.csv", "y ~ x"], ["screen", "m.csv", "--samples", sheet, "~ group"]):
        assert "'1.100' may mark decimals or thousands" in run(*words, status=1)[1]
        assert run(*words, "--decimal", ".")[0]


def test_thousands_far_down_a_file(run, sheet):
    write(
        "m.csv", [["id", *IDS], *([k, *range(12)] for k in range(99)), ["g", *["1.100"] * 12]], ";"
    )
    assert "1.100" in run("screen", "m.csv", "--samples", sheet, "~ group", status=1)[1]


@pytest.mark.parametrize(
    "labels", [["Mean", "SD"], ["SD", "Mean"], ["Total", "note", "x"], ["Median"]]
)
def test_rows_that_may_be_summaries(run, sheet, labels):
    rows = [["plot", "x", "y"], *zip(range(12), VALUES[0], Y, strict=True)]
    expected = run("table", write("d.csv", rows), "y ~ x")[0]
    write("d.csv", [*rows, *([label, 3, 15] for label in labels)])
    write("m.csv", [["id", *IDS], ["g", *Y], *([label, *Y] for label in labels)])
    screen = "screen", "m.csv", "--samples", sheet, "~ group"
    for words in (("table", "d.csv", "y ~ x"), screen):
        assert re.search(f"{labels[0]!r}.*--footer {len(labels)}", run(*words, status=1)[1])
    assert run("table", "d.csv", "y ~ x", "--footer", len(labels))[0] == expected
    assert list(parsed(run(*screen, "--footer", "m.csv=0")[0]).response) == ["g", *labels]


def features(*annotations, values=VALUES):
    return [[str(x).format(k) for x in annotations] + list(row) for k, row in enumerate(values)]


def samples(*annotations, values=VALUES):
    return [[str(x).format(k) for x in annotations] + list(row) for k, row in enumerate(values.T)]


def aligned(rows):
    return ["".join(f"{cell:>9}" for cell in row) for row in rows]


GENES = ["G0", "G1", "G2"]
MATRICES = {
    "a.gct": ["#1.2", [3, 12], ["Name", "Description", *IDS], *features("G{}", 7)],
    "b.gct.gz": [
        *["#1.3", [3, 12, 2, 2], ["id", "entrez", "symbol", *IDS]],
        *[["age", "na", "na", *range(12)], ["sex", "na", "na", *"mf" * 6]],
        *features("G{}", 100, "x"),
    ],
    "series_matrix.txt": [
        *[["!Series_title", '"A, b"']] * 70,
        *["", ["!Sample_title", *IDS], "!series_matrix_table_begin", ['"ID_REF"', *IDS]],
        *features('"G{}"'),
        "!series_matrix_table_end",
    ],
    "counts.txt": [
        '# Program:featureCounts v2.0.3; Command:"featureCounts" "-a" "genes.gtf"',
        ["Geneid", "Chr", "Start", "End", "Strand", "Length", *(f"out/{x}.bam" for x in IDS)],
        *features("G{}", "1;1", "5;9", "7;12", "+;+", 7),
    ],
    "a.bed": [["#chr", "start", "end", "gene_id", *IDS], *features(1, 5, 6, "G{}")],
    "b.bed.gz": [
        ["#Chr", "start", "end", "pid", "length", "strand", *IDS],
        *features(1, 5, 6, "G{}", 9, "-"),
    ],
    "a.traw": [
        ["CHR", "SNP", "(C)M", "POS", "COUNTED", "ALT", *(f"F_{k}_{x}" for k, x in enumerate(IDS))],
        *features(1, "G{}", 0, 5, "A", "C"),
    ],
    "a.raw": [
        " ".join(map(str, row))
        for row in [
            ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE", *GENES],
            *samples(0, "S_{}", 0, 0, 1, -9),
        ]
    ],
    "a.pheno": aligned([["FID", "IID", *GENES], *samples("F{}", "S_{}")]),
    "printed.txt": aligned([["", *IDS], *features("G{}")]),
}


@pytest.mark.parametrize("name", MATRICES)
def test_the_formats_of_the_field(run, sheet, name):
    found = parsed(run("screen", write(name, MATRICES[name]), "--samples", sheet, "~ group")[0])
    assert list(found.response) == GENES
    close(found.p_value, fa.lm("~ g", {"g": GROUPS}, y=VALUES.T).test("g").p)
    write("snps.tsv", [["id", *IDS], *features("rs{}", values=DOSAGES)])
    close(
        parsed(run("scan", "snps.tsv", name)[0]).p_value,
        fa.scan(DOSAGES.T, VALUES.T).to_frame().p_value,
    )


def test_a_gct_file_that_is_cut_short(run, sheet):
    words = "screen", write("a.gct", MATRICES["a.gct"][:-1]), "--samples", sheet, "~ group"
    assert "says that it has 3 rows" in run(*words, status=1)[1]


PCS = VALUES[1:].copy()
PCS[0, 0] = -9
SHEETS = {
    "two.eigenvec": [["#FID", "IID", "PC1", "PC2"], *samples("F", "S_{}", values=PCS)],
    "bare.eigenvec": [["#IID", "PC1", "PC2"], *samples("S_{}", values=PCS)],
    "one.eigenvec": [" ".join(map(str, row)) for row in samples("{}", "S_{}", values=PCS)],
    "a.cov": aligned([["FID", "IID", "PC1", "PC2"], *samples("{}", "S_{}", values=PCS)]),
    "turned.tsv": [["id", *IDS], ["PC1", "NA", *PCS[0, 1:]], ["PC2", *PCS[1]]],
}


@pytest.mark.parametrize("name", SHEETS)
def test_screen_and_scan_read_a_sheet_alike(run, name):
    write(name, SHEETS[name]), write("y.tsv", [["id", *IDS], ["y", *Y]])
    write("x.tsv", [["id", *IDS], ["x", *VALUES[0]]])
    fit = fa.ols(VALUES.T[1:], Y[1:])
    out, err = run("scan", "x.tsv", "y.tsv", "--covariates", name)
    close(parsed(out).p_value[0], fit.p[1])
    assert "1 without PC1" in err
    found = parsed(run("screen", "y.tsv", "--samples", name, "~ .")[0])
    close(found.p_value, fa.ols(VALUES.T[1:, 1:], Y[1:]).p[1:])


@pytest.mark.parametrize("header", ['"","group"', '"group"'])
@pytest.mark.parametrize("separator", ", \t")
def test_one_text_column_from_r(run, sheet, header, separator):
    rows = [header, *(f'"{a}","{b}"' for a, b in zip(IDS, GROUPS, strict=True))]
    write("r.txt", [row.replace(",", separator) for row in rows])
    words = "screen", write("m.tsv", [["id", *IDS], *features("G{}")]), "~ group", "--samples"
    assert run(*words, "r.txt") == run(*words, sheet)


def test_thousands_of_columns(run, rng, sheet):
    pd.DataFrame(rng.normal(size=(12, 9000)), IDS).add_prefix("g").to_csv("m.csv")
    assert len(parsed(run("screen", "m.csv", "--samples", sheet, "~ group")[0])) == 9000


@pytest.mark.parametrize("values", [VALUES, DOSAGES])
@pytest.mark.parametrize(
    "index",
    [pd.RangeIndex(101, 104, name="gene"), pd.RangeIndex(3), pd.Index(GENES), pd.Index([7, 3, 5])],
)
@pytest.mark.parametrize("from_dask", [False, True])
def test_the_index_of_a_parquet_file(run, sheet, values, index, from_dask):
    frame = pd.DataFrame(values, index, IDS)
    (dd.from_pandas(frame, npartitions=2, sort=False) if from_dask else frame).to_parquet(
        "m.parquet"
    )
    found = parsed(run("screen", "m.parquet", "--samples", sheet, "~ group")[0])
    assert list(found.response) == list(map(str, index))
    close(found.p_value, fa.lm("~ g", {"g": GROUPS}, y=values.T).test("g").p)


def test_a_table_from_dask(run):
    frame = pd.DataFrame({"y": Y, "g": GROUPS})
    dd.from_pandas(frame, npartitions=12).to_parquet("d.parquet")
    assert run("table", "d.parquet", "y ~ .")[0] == f"{fa.lm('y ~ .', frame).anova()}\n"


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_options_that_name_a_file(run, ending):
    genes = pd.DataFrame(VALUES, columns=IDS).assign(
        name=GENES, kind="coding", chrom=["1", "X", "2"]
    )
    genes = save(genes.set_index("kind"), ending)
    write("x.tsv", [["chrom", "name", *IDS], *features(1, "rs{}", values=DOSAGES)])
    write("c.tsv", [["note", "sample", "age"], *samples("n{}", "S_{}", values=VALUES[:1] ** 2)])
    words = ["scan", "x.tsv", genes, "--id", "x.tsv=name", "--ignore", "x.tsv=chrom"]
    assert re.search("'name' holds.*'chrom' holds", run(*words, status=1)[1])
    words += ["--id", f"{genes}=name", "--ignore", "kind", "--ignore", f"./{genes}=chrom"]
    words += ["--covariates", "c.tsv", "--id", "c.tsv=sample", "--ignore", "note"]
    expected = fa.scan(DOSAGES.T, VALUES.T, VALUES[0] ** 2).to_frame().query("response > 0")
    close(parsed(run(*words)[0]).query("response != 'G0'").p_value, expected.p_value)


def test_an_undeclared_genotype_code(run):
    (
        write("x.tsv", [["id", *IDS], ["rs1", -9, *DOSAGES[0, 1:]]]),
        write("y.tsv", [["id", *IDS], ["y", *Y]]),
    )
    assert re.search(
        "'rs1'.*--missing -9.*--missing nan", run("scan", "x.tsv", "y.tsv", status=1)[1]
    )
    for code, rows in ((-9, 11), ("nan", 12)):
        assert parsed(run("scan", "x.tsv", "y.tsv", "--missing", code)[0]).n[0] == rows


@pytest.mark.parametrize(
    "content", [b"\x6c\x1b\x01\xff\xee\xb2", b"\x89HDF\r\n\x1a\n\0\0", gzip.compress(b"y")]
)
def test_a_binary_file(run, content):
    Path("d.bed").write_bytes(content)
    message = run("table", "d.bed", "y ~ x", status=1)[1]
    assert "binary" in message
    assert "encoding" not in message


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("d$y ~ d$x", "alone, as x"),
        ("y ~ stats::poly(x, 2)", "alone, as poly"),
        ("y ~ (x", r"the end\.$"),
    ],
)
def test_backticks_are_suggested_only_for_names(formula, advice):
    with pytest.raises(fa.FormulaError, match=advice):
        fa.lm(formula, {})
    with pytest.raises(fa.FormulaError, match="backticks"):
        fa.lm("y ~ body mass", {})


PYTHON = r"\b[a-z_]+=(?! )|[a-z_]=$|fastanova\.|np\.|\.status|NaN to drop|[Cc]ategorical"


def test_a_column_without_values(run):
    write("d.csv", [["y", "g", "x"], *([value, "", 1] for value in Y)], ",")
    for formula in ("y ~ g", "g ~ y", "y ~ factor(g)"):
        assert "no row is left" in run("table", "d.csv", formula, status=1)[1]


def test_every_hint_has_a_spelling_for_the_commands():
    assert set(cli._HINTS) == set(Hint)
    assert not any(re.search(PYTHON, text) for text in cli._HINTS.values())


def test_a_users_words_are_never_respelled(run):
    write("d.tsv", [["y", "top= type=1"], *zip(Y, GROUPS, strict=True)])
    assert "'top= type=1'" in run("table", "d.tsv", "y ~ zzz", status=1)[1]


def test_output_is_utf8_in_any_locale(run):
    write("d.csv", [["größe", "σ"], *zip(Y, VALUES[0], strict=True)], ",")
    words = [Path(sys.executable).with_name("fastanova"), "table", "d.csv", "größe ~ σ"]
    out = subprocess.check_output(words, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert out.decode() == run(*words[1:])[0]


def test_sigterm_leaves_no_partial_file(run):
    code = (
        "import os, signal, sys, time; from fastanova.cli import main, writing;"
        "writing._write_text = lambda *_: (os.kill(os.getpid(), signal.SIGTERM), time.sleep(9));"
        "sys.exit(main.main(['table', 'd.csv', 'y ~ 1', '-o', 'out.csv']))"
    )
    write("d.csv", ["y", *map(str, Y)])
    assert subprocess.run([sys.executable, "-c", code]).returncode == 128 + signal.SIGTERM
    assert os.listdir() == ["d.csv"]


def raised_on_purpose(error):
    """By a raise statement of the package's, and not from within another library."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    return Path(fa.__file__).parent in Path(last.filename).parents and last.line.startswith("raise")


TOKENS = re.findall(
    r"\S+",
    r"""y x g flag day . 0 1 2 0.5 1e999 + - * / : ^ ( ) , ~ = == < $ :: | %in% ` [ \ é
    I( log( poly( scale( factor( cbind( sqrt( raw= TRUE pi 'a' `x`""",
)


EXPRESSIONS = st.recursive(
    st.sampled_from(TOKENS[:11] + TOKENS[-4:]),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from([*"+-*/:^<,", "==", "%in%"]), inner)
        | st.builds("{}{})".format, st.sampled_from([x for x in TOKENS if x.endswith("(")]), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=1500)
@given(
    st.sampled_from(["y ~ ", "", "~"]),
    EXPRESSIONS | st.lists(st.sampled_from(TOKENS), max_size=9) | st.text(max_size=9),
)
@pytest.mark.usefixtures("degenerate")
def test_any_formula_gives_a_result_or_a_clear_error(start, tokens):
    days = np.datetime64("2024-01-01") + np.arange(12) // 3
    data = {"y": Y, "x": VALUES[0], "g": GROUPS, "flag": VALUES[1] > 0, "day": days}
    try:
        repr(fa.lm(start + "".join(tokens), data).anova(2))
    except (ValueError, TypeError) as error:
        assert raised_on_purpose(error), traceback.format_exc()  # noqa: PT017


CELLS = st.sampled_from(
    [
        *[
            "1",
            "2.5",
            "-3",
            "1,5",
            "1.100",
            "1e400",
            "9" * 25,
            "",
            " ",
            "NA",
            "null",
            "a",
            "b",
            "y",
            "x",
        ],
        *[
            "S_0",
            "S_1",
            "S_2",
            "S_3",
            '"',
            '"a b"',
            "#1.2",
            "!x",
            "Mean",
            "SD",
            "TRUE",
            "2024-01-01",
            "IID",
        ],
    ]
)
FILES = st.builds(
    lambda header, rows, separator, ending: ending.join(
        map(separator.join, [*header, *rows])
    ).encode(),
    st.sampled_from(
        [[], [["id", "x", "y"]], [["x", "y"]], [["id", "S_0", "S_1"]], [["FID", "IID", "x"]]]
    ),
    st.lists(st.lists(CELLS, min_size=3, max_size=3) | st.lists(CELLS, max_size=4), max_size=6),
    st.sampled_from([",", ";", "\t", " ", "  "]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
COMMANDS = [
    "table FILE y~x",
    "table FILE y~factor(x) --by id",
    "table FILE y~. --factor x",
    "screen FILE --samples samples.tsv ~group",
    "screen m.tsv --samples FILE ~x",
    "scan m.tsv FILE",
    "scan m.tsv m.tsv --samples-in columns --covariates FILE",
]


@settings(max_examples=1200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    FILES | st.binary(max_size=30),
    st.sampled_from(COMMANDS),
    st.sampled_from(["f.csv"] * 9 + ["f.gz", "f.parquet", "f.xlsx", "f.eigenvec"]),
)
def test_any_small_file_gives_a_result_or_a_clear_error(
    run, sheet, monkeypatch, content, command, name
):
    def checked(message, kind=""):
        assert kind != "error: " or raised_on_purpose(message), traceback.format_exc()
        notify(message, kind)

    Path(name).write_bytes(content), write("m.tsv", [["id", *IDS], *features("G{}")])
    notify = cli._notify
    with monkeypatch.context() as patch:
        patch.setattr(cli, "_notify", checked)
        status, out, err = run(*command.replace("FILE", name).split(), status=None)
    assert (status, bool(out), "error:" in err) in [(0, True, False), (1, False, True)]
    assert not re.search(PYTHON, err)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,g,y|1,a,1|2,a,3|Mean,a,2|3,b,5|4,b,7|Mean,b,6|5,b,9", "'Mean' may be a summary"),
        ("g,y|a,1|a,3|a Total,4|b,5|b,7|b Total,12|Grand Total,16", "'a Total' may be a summary"),
        ("g;v;y|a;1.1;990|a;1.2;980|b;1.1;1.100|b;1.2;1.200", "'1.100' may mark"),
        ("g       y|low N   1|low P   2|high P  5|high N  6", "one more word"),
        ("g,y|a,1|a,2|b,3|b,5|Source: lab book", "notes below"),
    ],
)
def test_what_else_is_in_doubt(run, text, cause):
    assert cause in run("table", write("d.txt", text.split("|")), "y ~ g", status=1)[1]


def test_row_numbers_are_no_ids(run):
    frame = pd.DataFrame({"id": np.arange(12, 0, -1), "g": GROUPS}, index=range(1, 13))
    frame.to_csv("s.csv")
    pd.DataFrame(VALUES, GENES, frame.id).reset_index(names="gene").to_csv("m.csv")
    words = "screen", "m.csv", "--samples", "s.csv", "~ g", "--id", "gene"
    assert "--sample-id id" in run(*words, status=1)[1]
    found = parsed(run(*words, "--sample-id", "id")[0])
    close(found.estimate, fa.lm("~ g", {"g": GROUPS}, y=VALUES.T).coef[1])


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_plinks_columns_in_any_kind_of_file(run, ending):
    frame = pd.DataFrame({"FID": np.arange(12) // 2, "IID": IDS, "y": [-9, *Y[1:]], "x": VALUES[0]})
    getattr(frame, f"to_{ending}")(name := f"d.{ending}", index=False)
    out, err = run("table", name, "y ~ .")
    assert out == f"{fa.lm('y ~ x', frame[1:]).anova()}\n"
    assert "-9 in y is missing" in err
    assert run("table", name, "y ~ .", "--keep-na")[0] == f"{fa.lm('y ~ x', frame).anova()}\n"


def test_a_turned_sheet_whose_variable_is_named(run, sheet):
    words = "screen", write("m.tsv", [["id", *IDS], *features("G{}")]), "~ group", "--samples"
    assert run(*words, write("t.tsv", [["", *IDS], ["group", *GROUPS], ["x", *Y]])) == run(
        *words, sheet
    )
