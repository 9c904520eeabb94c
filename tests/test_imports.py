"""The package's modules import each other in one direction only, and an application loads few of them."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import mailer

ROOT = Path(mailer.__file__).parent


def imports_of(*packages):
    """By module, including imports inside functions and those for type checking."""
    found = {}
    for path in (path for package in packages for path in (ROOT / package).rglob("*.py")):
        name = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
        nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        found[name] = {n.module for n in nodes} | {f"{n.module}.{a.name}" for n in nodes for a in n.names}
    return found


def test_the_worker_and_the_policy_have_no_import_cycle():
    imports = imports_of("worker", "policy")
    assert imports.keys() <= set(graphlib.TopologicalSorter(imports).static_order())


def test_the_policy_imports_nothing_that_does_input_or_output():
    used = set().union(*imports_of("policy").values())
    packages = {name.split(".")[1] for name in used if name.startswith("mailer.")}
    assert packages == {"policy", "parsing", "wording"}


def loaded_by(code):
    """The modules that it adds, apart from the standard library's."""
    script = f"import sys; before = set(sys.modules); {code}; print(*set(sys.modules) - before)"
    names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    return {name for name in names if name.partition(".")[0] not in sys.stdlib_module_names}


def test_the_client_loads_neither_the_worker_nor_a_driver():
    client = {"mailer", "mailer.client", "mailer.client.columns", "mailer.client.drivers"}
    assert loaded_by("from mailer import Attachment, enqueue") == client


def test_the_command_does_not_load_the_client():
    assert "mailer.client" not in loaded_by("import mailer.cli")


def test_a_django_project_loads_neither_the_worker_nor_its_driver():
    loaded = loaded_by(
        "import django.conf; django.conf.settings.configure(INSTALLED_APPS=['mailer.django']); "
        "django.setup(); from mailer.django import EmailBackend"
    )
    assert loaded.isdisjoint({"mailer.worker", "mailer.store", "asyncpg"})
