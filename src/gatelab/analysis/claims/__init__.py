"""What the classic tutorials say about each experiment, and the test that each claim is put to."""

from operator import itemgetter

from gatelab.analysis.claims.findings import (
    Claim,
    Test,
    at_both_rates,
    error_falls,
    fails,
    half_fail,
    is_lower,
    is_solved_more,
    solves,
)
from population_trainer.core.statistics.results import steps_to_solve

LOSS = itemgetter("loss")
PINNED, WIDE, EARLY = "model.pinned=true", "experiment=xor_wide", "trainer.max_steps=2000"


def _on_gates(
    experiment: str, subject: str, gates: str = "and or", xor: str = "", assumed: bool = False
) -> list[Claim]:
    tests = {f"{subject} learns {gate.upper()}": solves(f"data={gate}") for gate in gates.split()}
    tests[f"{subject} cannot learn XOR"] = fails(xor)
    return [Claim(experiment, text, at_both_rates(test) if assumed else test) for text, test in tests.items()]


def _sooner(first: str, second: str) -> Test:
    return is_lower("steps to solve", steps_to_solve, first, second, ",.0f")


CLAIMS = [
    Claim("logistic_xor", "Logistic regression cannot learn XOR", fails()),
    Claim("xor_narrow", "2-2-1 learns XOR", solves()),
    Claim("xor_wide", "2-10-1 learns XOR", solves()),
    Claim("xor_wide", "2-10-1 is right by step 2,000", solves(EARLY)),
    Claim("xor_wide", "Wide is right sooner than narrow", _sooner("", "experiment=xor_narrow")),
    Claim("xor_deep", "2-10-5-1 learns XOR", solves()),
    Claim(
        "xor_deep", "Wide is ahead of deep at step 2,000", is_lower("loss", LOSS, f"{WIDE} {EARLY}", EARLY)
    ),
    Claim("xor_deep", "Deep is ahead of wide at step 30,000", is_lower("loss", LOSS, "", WIDE)),
    Claim("xor_deeper", "2-10-10-10-1 learns XOR", solves()),
    *_on_gates("perceptron_gates", "A sigmoid perceptron", "and or nand"),
    Claim("xor_relu", "2-3-1 with ReLU learns XOR", solves()),
    Claim("xor_relu", "It is right by step 20", solves("trainer.max_steps=20")),
    Claim("xor_linear_stack", "Two layers with no activation cannot learn XOR", fails()),
    Claim("finite_difference", "Finite differences train 2-6-1 on XOR", solves()),
    Claim("finite_difference", "50 steps are enough", solves("trainer.max_steps=50")),
    Claim("finite_difference", "50 steps are enough for AND", solves("trainer.max_steps=50 data=and")),
    *_on_gates("rosenblatt", "The perceptron rule"),
    *_on_gates("sampled_perceptron", "A perceptron on 100 samples", xor="trainer.max_steps=10000"),
    Claim("sampled_xor_adam", "With Adam, 2-2-1 learns XOR from 100 samples", solves()),
    Claim("sampled_xor_adam", "With SGD it does not", fails("optimizer=sgd")),
    Claim("sampled_xor_adam", "Adam solves it more often than SGD", is_solved_more("", "optimizer=sgd")),
    *_on_gates("linear_least_squares", "Linear least squares", assumed=True),
    *_on_gates("linear_softmax", "A linear softmax", assumed=True),
    Claim("quadratic_least_squares", "Two independent factors learn XOR", at_both_rates(solves())),
    Claim(
        "quadratic_least_squares",
        "They need fewer steps than 2-10-1",
        at_both_rates(_sooner("", WIDE)),
    ),
    *(
        claim
        for name, factors in (("quadratic_least_squares_shared", "Two"), ("cubic_least_squares", "Three"))
        for claim in (
            Claim(name, f"{factors} shared factors fail half the time", at_both_rates(half_fail)),
            Claim(name, "With the first bias pinned they always work", at_both_rates(solves(PINNED))),
            Claim(name, "Pinned works more often than free", at_both_rates(is_solved_more(PINNED, ""))),
        )
    ),
    *(
        claim
        for name, factors in (("quadratic_softmax_shared", "Two"), ("cubic_softmax", "Three"))
        for claim in (
            Claim(name, f"{factors} shared factors in a softmax always work", at_both_rates(solves())),
            Claim(name, "They also work pinned, if ties go to class 0", at_both_rates(solves(PINNED))),
        )
    ),
    Claim("quadratic_softmax", "Independent factors in a softmax work", at_both_rates(solves())),
    Claim("quadratic_sigmoid", "Independent factors in two sigmoids work", solves()),
    Claim("quadratic_sigmoid", "They need fewer steps than 2-10-1", _sooner("", WIDE)),
    Claim("universal_approximation", "Error on a sine falls with width", error_falls("sine")),
    Claim("universal_approximation", "Error on a rough curve falls with width", error_falls("rough")),
    Claim("hand_set_xor", "Three hand-set sigmoid units compute XOR", solves()),
    Claim("count_ones", "A softmax learns to count the ones among four inputs", solves()),
]
