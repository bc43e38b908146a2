from itertools import repeat

from addons.models.scripted import Scripted, call
from addons.patterns.tree_search import TreeSearch, draw
from hello_agents import Agent


def test_it_goes_back_from_a_dead_end_and_offers_no_tool():
    def pay(): ...

    scores = {"left": 9, "right": 5, "wall": 0, "ANSWER: no": 1, "ANSWER: 24": 10}
    model = Scripted(["1. left\n2. right\n3. left", "- wall\nANSWER: no", "Hm.", "1) ANSWER: 24"])
    run = TreeSearch(Agent(model, [pay]), lambda path: scores[path[-1]]).run("Go.")
    assert (run.status, run.answer) == ("done", "24")
    assert draw(run.log).splitlines() == [
        "[9] left",
        "    [0] wall",
        "    [1] ANSWER: no",
        "[5] right",
        "    [10] ANSWER: 24",
    ]
    assert not any(request.tools for request in model.requests)


def endless(**options):
    def reply(request):
        return "1. a\n2. b\n3. ANSWER: c" if "next step" in str(request.messages) else "Score: 5"

    model = Scripted(repeat(reply))
    return TreeSearch(Agent(model), **options).run("Go."), model


def test_calls_are_bounded_and_the_best_answer_is_given():
    run, model = endless(max_calls=9)
    assert (run.status, run.reason, run.answer, len(model.requests)) == (
        "limit",
        "max_calls=9",
        "c",
        9,
    )


def test_depth_is_bounded():
    run, _ = endless(max_depth=2)
    assert ("max_depth=2" in run.reason, len(draw(run.log).splitlines())) == (True, 9)


def test_the_seed_settles_ties():
    trees = [draw(endless(seed=seed, max_calls=16)[0].log) for seed in (0, 0, 1, 2, 3)]
    assert (trees[0] == trees[1], len(set(trees)) > 1) == (True, True)


def test_a_resume_that_goes_deeper_keeps_each_score_with_its_node():
    def search(depth):
        model = Scripted(repeat("1. a\n2. b"))
        return TreeSearch(Agent(model), lambda p: len(p) + p.count("a"), max_depth=depth)

    resumed = search(3).run(history=search(2).run("Go.").log)
    assert draw(resumed.log) == draw(search(3).run("Go.").log)


def test_a_plan_does_not_pass_for_an_action_that_met_its_limit():
    def pay(): ...

    agent = Agent(Scripted(["1. ANSWER: paid", call("pay")]), [pay], max_steps=1)
    run = TreeSearch(agent, lambda path: 10, act=True).run("Pay.")
    assert (run.status, run.answer) == ("limit", "")


def test_a_plan_that_was_never_carried_out_is_no_answer():
    run, _ = endless(max_calls=9, act=True)
    assert (run.reason, run.answer) == ("max_calls=9", "")
