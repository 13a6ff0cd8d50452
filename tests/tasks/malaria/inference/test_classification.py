from dataclasses import replace

import numpy as np
import pytest
from support.samples.malaria import get_smear

from foveal.tasks.malaria.inference.loader import MODELS
from foveal.tasks.malaria.inference.predict import count_field
from foveal.tasks.malaria.inference.preprocess import Field


@pytest.mark.parametrize("precision", [79, 80])
def test_count_field_reports_only_precise_stages(precision):
    model = MODELS.load_model()

    def run_engine(pixels, output_index):
        if output_index == 2:
            return [np.array([[9.0, 0, 0, 0, 9]])]  # an infected cell with a gametocyte
        return model.engine(pixels, output_index)

    card = replace(
        model.card,
        configuration=model.card.configuration | {"classifier": True},
        scores=model.card.scores | {"gametocyte_precision": precision},
    )
    result = count_field(
        Field(get_smear(3, 4, 0.3)[0]), replace(model, card=card, engine=run_engine)
    )
    stages = {cell.stage for cell in result.cells if cell.label == "infected"}
    expected = ({"gametocyte"}, result.infected, 0) if precision == 80 else ({None}, None, None)
    assert (stages, result.gametocytes, result.asexual_parasitaemia_percent) == expected
