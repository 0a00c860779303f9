"""Mistakes in a spec file, and files as people save them."""

import pytest

from convspec.spec.errors import ConvspecError
from convspec.spec.evaluation.expected import evaluate
from convspec.spec.model.catalog import operator_named, read_operators

TEXT = operator_named("conv1d").family.file.path.read_text()


def line_of(fragment):
    return TEXT[: TEXT.index(fragment)].count("\n") + 1


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (
            "i * stride - padding",
            "i * strides - padding",
            "unknown name 'strides'. Did you mean 'stride'?",
        ),
        ("pad_index(", "padindex(", "Did you mean 'pad_index'?"),
        ("+= bias[g*Co + o]", "+= bias[g*Co + o", "never closed"),
        ("+= bias[g*Co + o]", "+= __import__('os')", "unknown function '__import__'"),
        ("+= bias[g*Co + o]", "+= bias.__class__", "not part of the formula language"),
        ("+= bias[g*Co + o]", "+= (lambda: 1)()", "not part of the formula language"),
        ("+= bias[g*Co + o]", "+= 9 ** 9 ** 9", "not part of the formula language"),
        ("+= bias[g*Co + o]", "+= " + "-" * 100 + "1", "nest at most"),
        ("+= bias[g*Co + o]", "+= x[n, c, *i, o]", "x has 3 axes but is given 4 indices"),
        ("+= bias[g*Co + o]", "+= bias[0.5]", "not a whole number"),
        ("y[n, g*Co + o, *i] += bias", "x[n, g*Co + o, *i] += bias", "'x' cannot be written here"),
        (
            "+= bias[g*Co + o]",
            "+= sum(bias[q] for q in range(1000000000))",
            "the limit is 100,000,000",
        ),
        (
            "+= bias[g*Co + o]",
            "+= sum(sum(bias[p + q] for p in range(99999)) for q in range(99999))",
            "the limit is",
        ),
        ("+= bias[g*Co + o]", "+= conv(x, weight)[n, o, i]", "needs a name of its own"),
        ("at = pad_index(", "at = zeros(99999, 99999); b = pad_index(", "the limit is"),
        ("at = pad_index(", "a = 'text' * 99999999999; at = pad_index(", "only numbers"),
        (
            "  N: {about: batch, role: batch}",
            "  Q: {about: unread}\n  N: {about: batch}",
            "Q must stand alone",
        ),
        ("default: zeros", "default: zero", "must be one of 'zeros'"),
        ("    differences:", "    diferences:", "Did you mean 'differences'?"),
        ("name: torch.nn", "nme: torch.nn", "Did you mean 'name'?"),
        ("optional: true", "optinal: true", "Did you mean 'optional'?"),
        ("type: enum", "type: choice", "Input should be 'int', 'float', 'bool' or 'enum'"),
        ("  Co: O // groups", "  Ci: O // groups", "'Ci' is given twice"),
        ("  Co: O // groups", "  N: O // groups", "'N' is already among the dimensions"),
        ("  Co: O // groups", "  Co: *O", "aliases are not allowed"),
        ("  Co: O // groups", "\tCo: O // groups", "not valid YAML"),
        ("+= bias[g*Co + o]", "+= sqrt(bias[o], 2)", "sqrt() does not take 2 arguments"),
    ],
)
def test_a_mistake_names_its_line_and_cause(tmp_path, right, wrong, message):
    path = tmp_path / "spec.yaml"
    path.write_text(TEXT.replace(right, wrong, 1))
    with pytest.raises(ConvspecError) as error:
        call = read_operators(path)["conv1d"].call({"N": 1, "C": 1, "O": 1, "L": 1, "K": 1})
        evaluate(call, {})
    assert str(error.value).startswith(f"{path}:{line_of(right)}:")
    assert message in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = tmp_path / "spec.yaml"
    path.write_text(TEXT, encoding, newline="\r\n")
    assert read_operators(path)["conv1d"].spec == operator_named("conv1d").spec


@pytest.mark.parametrize(
    ("text", "message"),
    [("#" * 1_000_001, "larger than the limit"), ("[" * 50 + "]" * 50, "nested more than")],
    ids=str.__len__,
)
def test_input_past_the_limits_is_refused(tmp_path, text, message):
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(ConvspecError, match=message):
        read_operators(tmp_path / "spec.yaml")
