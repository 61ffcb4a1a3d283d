import pytest

from trapvine import TrapvineError
from trapvine.config.files import check_config_file


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"tmm: {eps: [1\nseed: 0\n", r"line 2, column 5\)\.\n +1 \| tmm: \{eps: \[1\n +2 \| seed"),
        (b"tmm:\n\tfpr: 0.1\n", "line 2.*not tabs"),
        ("name: a\nseed:\xa03\nb: 1\n".encode(), "no-break"),
        (b'a: "C:\\users"\n', "escape"),
        (b"a: *nowhere\n", "undefined alias"),
        (b"a: 1\n---\nb: 2\n", "another document"),
        (b"a: \x00\n", "unacceptable character"),
        ("seed: 1".encode("utf-16"), "not UTF-8"),
        (b"# nothing\n", "holds no settings"),
        (b"- seed: 1\n", "holds no settings"),
    ],
)
def test_a_fault_is_named(tmp_path, content, message):
    (tmp_path / "a.yaml").write_bytes(content)
    with pytest.raises(TrapvineError, match=message):
        check_config_file(tmp_path / "a.yaml")
