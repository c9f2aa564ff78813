"""Every model against an independent integration of its block diagram."""

from functools import cache

import numpy as np
import pytest

from gridplug_andes.models import MODEL_CLASSES, get_model
from tests.adapters.andes.models.block_diagram import simulate_diagram
from tests.adapters.andes.models.converter_diagrams import CONVERTERS
from tests.adapters.andes.models.equation_harness import simulate_model
from tests.adapters.andes.models.exciter_diagrams import EXCITERS
from tests.adapters.andes.models.machine_diagrams import MACHINES

DIAGRAMS = MACHINES | EXCITERS | CONVERTERS


def list_parameter_sets(name):
    base, *changes = DIAGRAMS[name][1:]
    return [
        {key: float(value) for key, value in (pair.split("=") for pair in f"{base} {text}".split())}
        for text in ("", *changes)
    ]


def list_parameters(name):
    model_class = MODEL_CLASSES[name]
    fields = [field for field in model_class.FIELDS.split() if not field.endswith("_id")]
    return sorted({*fields, *model_class.DEFAULTS} - {"fn"})


def perturb_parameter(name, parameters, key):
    """Switch a code to another of its tested values, and reduce any other parameter by 10%."""
    value, tested = parameters.get(key, 0.0), {row.get(key) for row in list_parameter_sets(name)}
    if key.upper().endswith(("FLAG", "SW", "SWITCH")):
        return 1 - value
    if key.startswith("MODE"):
        return value % 6 + 1
    if key in ("VOS", "Rsel", "M", "N", "controls_voltage"):
        return min(tested - {value})
    return 0.9 * value


@cache
def simulate_perturbations(name):
    """Return the outputs by step, output, parameter set and perturbed parameter (0 for none)."""
    keys, sets = list_parameters(name), list_parameter_sets(name)
    rows = [
        parameters | ({key: perturb_parameter(name, parameters, key)} if key else {})
        for parameters in (
            dict.fromkeys(MODEL_CLASSES[name].UNUSED.split(), 1.0) | row for row in sets
        )
        for key in (None, *keys)
    ]
    outputs = simulate_model(name, rows)
    return outputs.reshape(*outputs.shape[:2], len(sets), len(keys) + 1)


@pytest.mark.parametrize("name", MODEL_CLASSES)
def test_step_response_matches_block_diagram(name):
    for index, parameters in enumerate(list_parameter_sets(name)):
        outputs = simulate_perturbations(name)[:, :, index, 0]
        expected = np.reshape(simulate_diagram(DIAGRAMS[name][0], parameters), outputs.shape)
        assert np.ptp(expected, axis=0).min() > 1e-3
        np.testing.assert_allclose(outputs[:4], outputs[[0] * 4], atol=1e-12)
        np.testing.assert_allclose(outputs, expected, atol=1e-7, err_msg=f"parameter set {index}")


@pytest.mark.parametrize("name", MODEL_CLASSES)
def test_every_parameter_has_an_effect_or_is_listed_as_unused(name):
    outputs = simulate_perturbations(name)
    assert np.isfinite(outputs).all()
    effects = np.abs(outputs[..., 1:] - outputs[..., :1]).max(axis=(0, 1, 2))
    unused = {
        key for key, effect in zip(list_parameters(name), effects, strict=True) if effect < 1e-7
    }
    assert unused == set(MODEL_CLASSES[name].UNUSED.split())


@pytest.mark.parametrize("name", MODEL_CLASSES)
def test_signals_use_only_functions_that_andes_can_differentiate(name):
    model = get_model(name)
    for expression in [*model.signals.values(), *(state.e_str for state in model.states.values())]:
        names = set(compile(expression, name, "eval").co_names)
        functions = {key for key in names if not hasattr(model, key)}
        if expression.startswith("Indicator("):
            functions -= {"Indicator", "Abs"}
        assert functions <= {"sin", "cos", "sqrt", "log", "pi"}, expression
