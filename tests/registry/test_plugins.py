"""Installed plugins: sound, broken and in conflict."""

import json

import pytest

import rollreg as rr
from tests.helpers import cli, sample
from tests.registry.lab import lab, write_lab


def hook(body, name="rollreg_formats", parameters=""):
    return f"@rr.hookimpl\ndef {name}({parameters}):\n    {body}\n"


def command(name, text):
    made = f"click.Command({name!r}, callback=lambda: print({text!r}))"
    return hook(f"import click; return [{made}]", "rollreg_commands")


BROKEN = {
    "missing import": ("import no_such_module", "No module named 'no_such_module'"),
    "syntax error": ("def (", "SyntaxError"),
    "exits on import": ("raise SystemExit('bye')", "SystemExit: bye"),
    "raises in a hook": (hook("return 1 / 0"), "rollreg_formats failed: ZeroDivisionError"),
    "raises half way": (hook("yield lab('half'); 1 / 0"), "ZeroDivisionError"),
    "exits in a hook": (hook("raise SystemExit(3)"), "SystemExit: 3"),
    "returns nothing": (hook("[lab('half')]"), "expected a list of Format, not NoneType"),
    "returns no list": (hook("return lab('half')"), "expected a list of Format, not Format"),
    "returns a dict": (hook("return {'half': lab()}"), "expected a list of Format, not dict"),
    "returns text": (hook("return ['half']"), "lists a str; expected a Format"),
    "misspelt hook": (hook("return []", "rollreg_format"), "Did you mean 'rollreg_formats'?"),
    "misspelt, bare": (hook("return []") + "def rollreg_dataset(): ...", "'rollreg_datasets'?"),
    "no decorator": ("def rollreg_formats(): ...", "lacks the decorator @rollreg.hookimpl"),
    "no hook": ("", "implements none of the hooks"),
    "hook with parameters": (hook("return []", parameters="registry"), "registry"),
    "another api": (hook("return [lab('half', api=2)]"), "wants plugin API 2"),
    "bad name": (hook("return [lab('a/b')]"), "not 'a/b'"),
    "bad function": (hook("return [lab('half', open='x')]"), "must be a function"),
    "name twice": (hook("return [lab(n, sniff=None) for n in 'xx']"), "lists 'x' twice"),
    "datasets raise": (hook("1 / 0", "rollreg_datasets"), "rollreg_datasets failed"),
    "bad dataset": (hook("return [rr.NamedDataset('a', 3)]", "rollreg_datasets"), "needs a path"),
    "commands raise": (hook("1 / 0", "rollreg_commands"), "rollreg_commands failed"),
    "bad command": (hook("return [print]", "rollreg_commands"), "expected a Command"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("code", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_named_and_harms_nobody(install, tmp_path, code, cause):
    install("a-broken-one", code, entry="broken")
    install("z-sound-one", hook("return [lab()]") + command("hello", "hi"))
    write_lab(tmp_path / "data")
    assert rr.open("data").origin.format == "lab"
    assert rr.open(sample("pong", tmp_path / "pong")).origin.format == "pong"
    assert "half" not in rr.formats()
    assert cli("hello").stdout == "hi\n"
    assert "hello" in cli("--help").stdout
    assert "plugin 'broken' (from a-broken-one): " in cli("formats").stdout
    (problem,) = json.loads(cli("formats", "--json").stdout)["problems"]
    assert (problem["plugin"], problem["distribution"]) == ("broken", "a-broken-one")
    assert cause in problem["cause"]


def test_the_built_in_plugins_have_no_problems():
    assert rr.Registry().problems() == []


def test_the_sound_part_of_a_plugin_is_used(install):
    install("mixed", hook("return [lab('new', api=2), None, lab()]"))
    assert "lab" in rr.formats()
    assert len(rr.Registry().problems()) == 2


def test_asking_for_the_format_of_a_broken_plugin_gives_the_cause(install):
    install("rollreg-lab", "import no_such_module")
    with pytest.raises(rr.UsageError, match=r"Not loaded: .*rollreg-lab.*no_such_module"):
        rr.open(".", "lab")


def test_a_hook_may_build_on_another_plugins_format(install):
    install("wrapper", hook("return [lab('tennis', open=rr.formats()['pong'].open)]"))
    assert rr.formats()["tennis"].open is rr.formats()["pong"].open


def test_plugins_load_on_first_use(install, tmp_path):
    install("eager", "open('loaded', 'w').close()\n" + hook("return []"))
    registry = rr.Registry()
    assert not (tmp_path / "loaded").exists()
    registry.formats()
    assert (tmp_path / "loaded").exists()


@pytest.mark.parametrize(
    ("entries", "owners"), [(("a", "b"), ("a", "b")), (("lab", "lab"), ("lab-one", "lab-two"))]
)
def test_a_contested_format_fails_only_when_it_is_used(install, tmp_path, entries, owners):
    install("lab-one", hook("return [lab(mark=1)]"), entries[0])
    install("lab-two", hook("return [lab(mark=2)]"), entries[1])
    first, second = (f"{owner}:lab" for owner in owners)
    data = write_lab(tmp_path / "data")
    assert rr.open(sample("pong", tmp_path / "pong")).origin.format == "pong"
    assert {first, second} <= dict(rr.formats()).keys()
    assert second in cli("formats").stdout
    with pytest.raises(rr.FormatError, match=rf"'{first}' \(from lab-one\) or '{second}' \(from"):
        rr.open(data, "lab")
    with pytest.raises(rr.FormatError, match=f"several formats: {first}, {second}"):
        rr.open(data)
    assert [rr.open(data, name).meta["mark"] for name in (first, second)] == [1, 2]
    assert rr.open(data, "lab-two:lab").meta["mark"] == 2


def test_a_built_in_format_has_no_privilege(install, tmp_path):
    install("rival", hook("return [lab('pong')]"))
    source = sample("pong:pong", tmp_path / "pong")
    assert "'pong:pong' (from rollreg)" in cli("info", source, "--format=pong", code=1).stderr
    assert len(rr.open(source, "pong:pong")) == len(rr.open(source))


def test_contested_commands(install):
    install("one", command("hello", "from one"))
    install("two", command("hello", "from two"))
    install("three", command("formats", "from three"))
    assert "'one:hello' (from one) or 'two:hello'" in cli("hello", code=1).stderr
    assert cli("two:hello").stdout == "from two\n"
    assert "packed" in cli("formats").stdout
    assert cli("three:formats").stdout == "from three\n"
    assert {"one:hello", "two:hello", "three:formats"} <= set(cli("--help").stdout.split())


def test_datasets_of_plugins(install, tmp_path):
    named = "return [rr.NamedDataset(n, %r, 'lab', {'scale': %d}) for n in %r]"
    data = str(write_lab(tmp_path / "data"))
    install("one", hook(named % (data, 2, ["ours", "both"]), "rollreg_datasets"))
    install("two", hook(named % (data, 3, ["both"]), "rollreg_datasets"))
    rr.register(lab())
    assert rr.open("ours")[1]["x"] == 2
    assert "plugin one" in cli("datasets").stdout
    with pytest.raises(rr.FormatError, match="'one:both'"):
        rr.open("both")
    assert rr.open("two:both")[1]["x"] == 3
    assert "plugin one" in cli("datasets", "remove", "ours", code=2).stderr
    cli("datasets", "add", "both", data, "-oscale=4")
    assert rr.open("both")[1]["x"] == 4


def test_what_a_plugin_prints_while_it_loads_stays_out_of_the_result(install):
    install("chatty", "print('importing')\n" + hook("print('listing'); yield lab()"))
    result = cli("formats", "--json")
    assert "lab" in json.loads(result.stdout)["formats"]
    assert result.stderr.split() == ["importing", "listing"]
