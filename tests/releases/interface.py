"""Describes the public interface as JSON, and finds what a later description breaks."""

import contextlib
import inspect
import re
import tempfile

import bert_attn_jax as ba

# Defaults that may differ from an earlier release's, by command and setting, and why no program
# breaks. The function of the same name shares them.
CHANGED_DEFAULTS = {
    ("bench", "repeats"): "more timed runs steady the figures, and leave the result's form alone",
}

# As in docs/analyses.md. Its other attributes are internal.
_SEEN = ("attention", "length", "ids", "mask", "is_special", "word_attention", "is_word")
_SPECIAL = ("__call__", "__len__", "__getitem__", "__iter__", "_repr_html_")
_POSITIONAL = ("positional_only", "positional_or_keyword")
_WORDS = ["we", "play", "by", "the", "bank", "."]


def describe_functions():
    """A class counts as its constructor."""
    public = {name: getattr(ba, name) for name in sorted(ba.__all__)}
    # These have the constructors of Exception and dict.
    built_in = ("BertAttnError", "Results")
    return {name: [] if name in built_in else _arguments(one) for name, one in public.items()}


def describe_objects():
    """Gets them as a program would, from a release's files in the current folder."""
    model, store = ba.load_model("model"), ba.open_store("finished/words")
    probe = ba.load_probe("finished/structure/probes/distance-layer2-rank4-seed0.safetensors")
    labeller = ba.load_centroids("finished/senses")
    with tempfile.TemporaryDirectory() as folder:
        report = ba.make_report("finished/custom", output_dir=folder, progress=False)
    objects = {
        "Model": model,
        "Model.config": model.config,
        "Model.encoder": model.encoder,
        "Store": store,
        "Item": store[0],
        "Item.sentence": store[0].sentence,
        "Probe": probe,
        "Parse": probe.parse(_WORDS),
        "load_centroids()": labeller,
        "load_centroids().label()": labeller.label(_WORDS, "bank"),
        "view()": ba.view(" ".join(_WORDS), model=model),
        "make_report()": report,
    }
    described = {name: _members(one, _own_names(one)) for name, one in objects.items()}
    for name, one in objects.items():
        assert name not in ba.__all__ or isinstance(one, getattr(ba, name)), name
    return described | {"seen": _describe_seen(model)}


def describe_parameters():
    from flax import nnx

    state = nnx.to_flat_state(nnx.state(ba.load_model("model").encoder, nnx.Param))
    return {".".join(map(str, path)): list(parameter.shape) for path, parameter in state}


def describe_commands(printed, checkout):
    """From --help alone. `printed(*arguments)` is what the command line prints."""
    commands = {}
    for name in re.findall(r"^  (\w+) ", printed("--help"), re.MULTILINE):
        text = printed(name, "--help")
        listed = re.findall(
            r"^  --(\w+)(?:=(\S+))?(?:  \((.*)\))?$", _flag_part(text), re.MULTILINE
        )
        commands[name] = {
            "script": (checkout / "scripts" / f"{name}.py").is_file(),
            "positionals": [one.lower() for one in re.findall(r"\[(\w+)]", text.splitlines()[0])],
            "flags": {flag: _flag(value, remark) for flag, value, remark in listed},
        }
    return commands


def _flag_part(text):
    return text.split("\nflags:\n")[1]


def _flag(value, remark):
    if not value:
        return {"takes": "switch", "default": remark.startswith("on by default")}
    takes = value.removesuffix(",...")
    flag = {"takes": takes} if takes.isupper() else {"takes": "choice", "choices": takes.split("|")}
    if takes != value:
        flag["many"] = True
    if remark != "required":
        default = remark.removeprefix("default: ") or None
        flag["default"] = default.split(",") if default and takes != value else default
    return flag


def _arguments(function):
    arguments = []
    for name, parameter in inspect.signature(function).parameters.items():
        arguments.append({"name": name, "kind": parameter.kind.name.lower()})
        if (default := parameter.default) is not parameter.empty:
            arguments[-1]["default"] = list(default) if isinstance(default, tuple) else default
    return arguments


def _is_ours(kind):
    return kind.__module__.startswith("bert_attn_jax")


def _own_names(one):
    """Not what it inherits from a library, which may change with that library."""
    names = {name for kind in filter(_is_ours, type(one).__mro__) for name in vars(kind)}
    names |= set(getattr(one, "__dict__", ()))
    return sorted(name for name in names if not name.startswith("_") or name in _SPECIAL)


def _members(one, names):
    """A method's arguments, or None for an attribute."""
    members = {name: getattr(one, name) for name in names if hasattr(one, name)}
    return {name: _arguments(m) if inspect.ismethod(m) else None for name, m in members.items()}


def _describe_seen(model):
    described = {}

    def look(seen):
        described.update(_members(seen, _SEEN))
        raise ba.BertAttnError("there is no need to compile anything")

    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(ba.BertAttnError):
        ba.analyze("inputs/dev.conllu", folder, model=model, custom=look, progress=False)
    return described


def function_breaks(old, new, old_commands):
    for name, arguments in old.items():
        if name not in new:
            yield f"{name} is gone"
        else:
            flags = old_commands.get(name, {}).get("flags", {})
            yield from _argument_breaks(name, arguments, new[name], flags)


def object_breaks(old, new):
    for owner, members in old.items():
        for name, arguments in members.items():
            if name not in new[owner]:
                yield f"{owner}.{name} is gone"
            elif (arguments is None) != (new[owner][name] is None):
                yield f"{owner}.{name} changed between a method and an attribute"
            elif arguments is not None:
                yield from _argument_breaks(f"{owner}.{name}", arguments, new[owner][name], {})


def command_breaks(old, new):
    for command, before in old.items():
        if (now := new.get(command)) is None:
            yield f"{command} is gone"
            continue
        if before["script"] and not now["script"]:
            yield f"scripts/{command}.py is gone"
        if now["positionals"][: len(before["positionals"])] != before["positionals"]:
            yield f"{command}: its positionals were {before['positionals']}"
        for name, flag in now["flags"].items():
            if name not in before["flags"] and "default" not in flag:
                yield f"{command}: --{name} is new and required"
        for name, flag in before["flags"].items():
            if (later := now["flags"].get(name)) is None:
                yield f"{command}: --{name} is gone"
                continue
            if later["takes"] != flag["takes"] or later.get("many", False) < flag.get(
                "many", False
            ):
                yield f"{command}: --{name} takes other values"
            elif lost := set(flag.get("choices", ())) - set(later.get("choices", ())):
                yield f"{command}: --{name} lost the choices {sorted(lost)}"
            yield from _default_breaks(command, name, flag, later, flag.get("choices"))


def _argument_breaks(function, old, new, flags):
    """No call can tell the order of keyword-only arguments, so that is free."""
    before, now = ({one["name"]: one for one in arguments} for arguments in (old, new))
    was, is_ = ([one["name"] for one in a if one["kind"] in _POSITIONAL] for a in (old, new))
    if is_[: len(was)] != was:
        yield f"{function}: its positional arguments were {was}"
    for name, one in now.items():
        if name not in before and "default" not in one and not one["kind"].startswith("var_"):
            yield f"{function}: {name} is new and required"
    for name, one in before.items():
        if name not in now:
            yield f"{function}: {name} is gone"
            continue
        if now[name]["kind"] not in (one["kind"], "positional_or_keyword"):
            yield f"{function}: {name} was {one['kind']}"
        choices = flags.get(name, {}).get("choices")
        yield from _default_breaks(function, name, one, now[name], choices)


def _default_breaks(owner, name, old, new, choices):
    if "default" not in old:
        return
    if "default" not in new:
        yield f"{owner}: {name} lost its default"
        return
    before, now = old["default"], new["default"]
    # A default that was all of the choices may grow with them.
    if choices and before == choices and isinstance(now, list):
        now = [choice for choice in now if choice in choices]
    if before != now and (owner, name) not in CHANGED_DEFAULTS:
        yield f"{owner}: the default of {name} was {before!r}, and is {new['default']!r}"
