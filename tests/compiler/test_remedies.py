import pytest

import streamdbn
from streamdbn.compiler.choice import Inference, compile_template
from streamdbn.model.loading import build_model
from tests.support import models


def test_a_belief_that_is_too_large_even_when_approximate_is_given_a_remedy_that_works():
    model = build_model(models.ladder(24, seed=0))
    names = [f"x{k}" for k in range(24)]
    with pytest.raises(streamdbn.ModelError, match=r"smaller groups of variables in `inference\.clusters`") as raised:
        compile_template(model, Inference(approximate="linkages", clusters=[names]))
    assert "approximate: linkages" not in str(raised.value)
    compile_template(model, Inference(approximate="linkages", clusters=[[name] for name in names]))
