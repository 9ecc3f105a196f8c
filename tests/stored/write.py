"""Store samples of the current formats, with their answers. Run once for each new format.

python -m tests.stored.write
"""

import json
import shutil
from pathlib import Path

import numpy as np

import distrec
from distrec.runs.run import FORMAT
from examples.synthetic import catalogue

RATINGS, ITEMS = catalogue(users=30, items=40)
BLENDS = {
    "stars": """
        blend:
          - model: {name: deepae, layers: [3, 2], rows: items}
          - model: {name: revae, hidden: 2, latent: 2, rows: users}
        finish: {times: true, interest: 2}""",
    "clicks": """
        blend:
          - model: {name: cidl, factors: 2, solver: bayes, draws: 2, user_autoencoder: true}
          - model: {name: ease, rank: 2}""",
}


def answers(model):
    """What a run gives, with each member's own scores, since a blend may give one no weight."""
    history = RATINGS[:5].assign(user="newcomer")
    lists = [model.recommend(["1"], 3), model.recommend(history=history, n=3)]
    events = model.events.take(np.arange(2))
    scores = [
        (model.blend.user_vectors(histories, member) @ scorer.items[:3].T).flatten().tolist()
        for histories in (
            model.blend.histories(events),
            model.blend.histories(events.with_columns(splits=0 * events.splits), stored=False),
        )
        for member, scorer in enumerate(model.blend.scorers)
    ]
    numbers = [
        *model.predict(RATINGS[:5])["prediction"],
        *(s for each in lists for s in each["score"]),
    ]
    return {"items": [list(each["item"]) for each in lists], "numbers": sum(scores, numbers)}


if __name__ == "__main__":
    (folder := Path(__file__).parent / f"format-{FORMAT}").mkdir()
    for name, blend in BLENDS.items():
        (job := folder / "job.yaml").write_text(blend)
        feedback = "explicit" if name == "stars" else "implicit"
        options = {"items": ITEMS, "feedback": feedback, "split": "random", "valid_share": 0.2}
        model = distrec.train(RATINGS, folder / name, job=job, epochs=5, **options)
        (folder / f"{name}.json").write_text(json.dumps(answers(model)) + "\n")
        shutil.rmtree(folder / name / "tensorboard")
        job.unlink()
