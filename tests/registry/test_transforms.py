"""Transforms by name: rollreg's own, and those of plugins."""

import numpy as np
import pytest

import rollreg as rr
from rollreg import transforms
from tests.registry.test_plugins import hook

SCALE = """
def scale(by=2):
    return rr.transforms.Normalize(0, 1 / by)
"""


def offering(name):
    return SCALE + hook(
        f"return [rr.NamedTransform({name!r}, scale, 'Scale')]", "rollreg_transforms"
    )


def test_every_built_in_transform_that_takes_plain_options_has_a_name():
    named = rr.Registry(discover=False).transforms()
    classes = {name.title().replace("-", ""): each.make for name, each in named.items()}
    public = {name: getattr(transforms, name) for name in transforms.__all__}
    of_steps = {
        name: kind
        for name, kind in public.items()
        if isinstance(kind, type) and issubclass(kind, rr.Transform)
    }
    assert of_steps.keys() - classes.keys() == {"Apply", "Transform"}
    assert all(of_steps[name] is classes[name] for name in classes)


def test_options_reach_the_transform():
    made = rr.Registry(discover=False).transform("resize", size="96x128", fit="pad")
    assert made == transforms.Resize((96, 128), fit="pad")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("center_crop", {"size": 8}, "Did you mean 'center-crop'"),
        ("resize", {"szie": 8}, "Did you mean 'size'"),
        ("resize", {}, "needs the option 'size'.* --map FIELD=resize:size="),
        ("resize", {"size": 8, "antialias": "no"}, "true or false"),
        ("flip", {"horizontal": "no"}, "true or false"),
        ("normalize", {"center": "a", "scale": 1}, "center"),
        ("normalize-pixels", {"mean": "a", "std": 1}, "mean"),
    ],
)
def test_a_mistake_is_explained(name, options, message):
    with pytest.raises(rr.UsageError, match=message):
        rr.Registry(discover=False).transform(name, **options)


def test_an_installed_plugin_adds_one(install):
    install("lab", offering("scale"))
    assert rr.Registry().transform("scale", by=4)(np.ones(1)).tolist() == [4]
    assert rr.Registry().problems() == []


def test_a_built_in_transform_has_no_privilege(install):
    install("lab", offering("clip"))
    registry = rr.Registry()
    with pytest.raises(rr.FormatError, match=r"'rollreg:clip' .* or 'lab:clip'"):
        registry.transform("clip")
    assert registry.transform("lab:clip")([1]).tolist() == [2]
    assert registry.transform("rollreg:clip", high=0)([1]).tolist() == [0]


def test_asking_for_the_transform_of_a_broken_plugin_gives_the_cause(install):
    install("lab", hook("return [print]", "rollreg_transforms"))
    with pytest.raises(rr.UsageError, match=r"Not loaded: .*expected a NamedTransform"):
        rr.Registry().transform("scale")


def test_registering_again_replaces_it_and_an_option_may_be_called_name():
    registry = rr.Registry(discover=False)
    registry.register(rr.NamedTransform("ours", lambda name: name, "Not a transform"))
    with pytest.raises(rr.FormatError, match="made a str, not a Transform"):
        registry.transform("ours", name="f4")
    registry.register(rr.NamedTransform("ours", lambda name: transforms.Cast(name), "Cast"))
    assert registry.transform("ours", name="f4") == transforms.Cast("f4")
