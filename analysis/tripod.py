"""The items of the TRIPOD+AI checklist (Collins and others, BMJ 2024;385:e078378) that a run can answer."""

import pandas as pd

from .findings import Findings
from .rendering import Table

_AUTHORS = "Left to the authors"
_LEFT = {
    "1, 2": "Title and abstract",
    "3, 4": "Background, intended use, known inequalities and objectives",
    "5, 6": "Data sources and dates, setting, eligibility and treatments",
    "8": "Definition of the outcome, its horizon and how it was assessed",
    "10": "Why the study has this size",
    "17": "Ethical approval",
    "18": "Funding, conflicts, protocol, registration, and sharing data and code",
    "19": "Patient and public involvement",
    "20a": "Flow of participants up to the label table",
    "25-27": "Interpretation, limitations and use in care",
}


def tripod(findings: Findings) -> Table:
    sweep = findings.run.manifest["sweep"]
    groups = "Subgroups" if sweep.get("subgroups") else f"{_AUTHORS}: set `subgroups`"
    thresholds = "Thresholds" if findings.measure.has_risks else "Performance of the model"
    answered = [
        ("7", "Data preparation and checks", "Methods; Leakage audit"),
        ("9", "Predictors", "Methods; Cohort. When and how they were measured is left to the authors"),
        ("11", "Missing data", "Methods; Patient characteristics"),
        ("12a-c", "Use of the data, model building and internal validation", "Methods"),
        ("12d, 23b", "Differences between clusters, such as hospitals", f"{groups}, with the cluster's column"),
        ("12e", "Measures of performance", "Methods"),
        ("12f, 24", "Model updating", "`cachedsum evaluate --recalibrated`, on other data"),
        ("12g, 22", "The full model, and how it predicts", "`cachedsum export` and its model card"),
        ("13", "Class imbalance", "Methods"),
        ("14", "Fairness", groups),
        ("15", "Model output and thresholds", thresholds),
        ("16, 20c", "Training against evaluation data", "Patient characteristics; `cachedsum evaluate`"),
        ("20b, 21", "Participants and outcomes in each analysis", "Patient characteristics; Cohort"),
        ("23a", "Performance with intervals", "Performance of the model"),
    ]
    rows = [*answered, *((items, topic, _AUTHORS) for items, topic in _LEFT.items())]
    frame = pd.DataFrame(rows, columns=["items", "topic", "where"])
    caption = "Where this report answers the checklist of Collins and others (BMJ 2024;385:e078378)."
    return Table("TRIPOD+AI", caption, frame, {"Items": "{items}", "Topic": "{topic}", "Where": "{where}"})
