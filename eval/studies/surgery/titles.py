"""What a surgery report calls each measure, and in which table it stands."""

DOUBT_NAMES = {
    "no cue": "toward the no-cue mean",
    "midpoint": "toward the class midpoint",
    "random doubt": "random, same norm and rank",
    "motor scout": "motor push, same norm",
}
_DECODING = {
    "twin_accuracy": "twin accuracy",
    "memoryless_twin_accuracy": "control: twin accuracy without memory",
    "task": "held-out episodes solved",
    "twin": "control: by the memoryless twin",
    "auroc": "AUROC at the choice",
    "calibration_error": "calibration error",
    "untrained_auroc": "control: AUROC in the untrained network",
    "clock_auroc": "control: AUROC from time and position",
    "pixels_auroc": "control: AUROC from the frame's pixels",
    "shuffled_accuracy": "control: mean accuracy with shuffled labels",
    "removed_accuracy": "accuracy with the subspace removed",
    "removed_nonlinear_accuracy": "the same, by a small network",
}
_FLIPS = {
    "late swap": "swap at the choice",
    "late swap h": "... in the LSTM's h alone",
    "late swap c": "... in its c alone",
    "late one direction": "... along one direction",
    "late donor": "... to a donor's values",
    "late random": "control: random, same norm and rank",
    "late random disturbs": "... changes any action",
    "late motor": "control: motor push, same norm",
    "early swap": "early swap",
    "early swap h": "... in h alone",
    "early swap c": "... in c alone",
    "early random": "control: early random",
    "early motor": "control: early motor push",
    "clamped swap": "clamped swap",
    "clamped random": "control: random on the same steps",
    "locality": "same-fact donor: actions unchanged",
    "equivalence": "swapped: actions of the paired world",
}
_DOUBTS = {
    f"{timing} {edit}{ending}": text
    for timing, when in (("late", ""), ("early", "early, "))
    for edit, name in DOUBT_NAMES.items()
    for ending, text in (
        ("", when + name),
        (" errs", "... takes a wrong arm")
        if edit == "midpoint"
        else (" rho", "... Spearman's rho"),
    )
}
_EVIDENCE = {
    "obeys": "required: guesses wrong, reverts and succeeds",
    "late recovers": "edited: reverts and succeeds",
    "early recovers": "edited early: reverts and succeeds",
    "misled recovers": "unedited, false cue: reverts and succeeds",
    "late turns informative": "edited: turns at an informative re-cue",
    "late turns confirming": "control: at one that agrees with the edit",
    "late turns neutral": "control: at a neutral marker",
    "late turns absent": "control: with no re-cue",
}
TABLES = {
    "Decoding the belief": (
        _DECODING,
        "Probes are fitted on other layouts than they are scored on.",
    ),
    "Flipping the choice": (
        _FLIPS,
        "The share of edits toward another class after which the agent chooses that class. Early "
        "is three steps before the choice. A random edit on many steps adds up, and a swap does "
        "not.",
    ),
    "U: from uncertainty to scouting": (
        _DOUBTS,
        "The share of cued episodes with scouting, at full strength; rho is against the strength, "
        "and 0 for a flat curve.",
    ),
    "E: from evidence to reversion": (_EVIDENCE, "Of the episodes that went down a wrong arm."),
}
TITLES = (
    _FLIPS | _DOUBTS | _EVIDENCE | {"late worst control": "control: turns at the worst control"}
)
