"""The check for lesson 22. Run it with: pytest lessons/22_tree_search -x"""

import pytest

from addons.models.scripted import Scripted, call
from hello_agents import Agent, text_of

SHIPPED = ["addons.patterns"]


class Maze:
    """A search through steps with set scores. `ways` maps a step, or "", to those after it."""

    def __init__(self, exercise, ways, **bounds):
        self.ways, self.grown, self.scored, self.tree = ways, [], [], {}
        self.winner = self.reason = None
        try:
            self.winner = exercise.search(self.propose, self.score, self.tree, **bounds)
        except exercise.Stopped as reason:
            self.reason = str(reason)
        except IndexError:
            pytest.fail("Was the frontier empty? When no branch is open, raise Stopped.")

    def after(self, branch):
        return self.ways.get(branch[-1] if branch else "", {})

    def propose(self, branch):
        assert isinstance(branch, tuple), "A branch is a tuple of steps, and the root is ()."
        assert len(self.grown) < 50, "This search never ends. Stop after max_calls proposals."
        self.grown.append(branch[-1] if branch else "")
        return list(self.after(branch))

    def score(self, branch):
        assert isinstance(branch, tuple) and branch, "Score a whole child: (*branch, step)."
        self.scored.append(branch)
        return self.after(branch[:-1])[branch[-1]]


@pytest.mark.parametrize("score", [10, 8])
def test_it_returns_the_branch_that_ends_in_a_good_answer(exercise, score):
    maze = Maze(exercise, {"": {"a": 5}, "a": {"ANSWER: x": score}})
    assert maze.winner == ("a", "ANSWER: x"), (
        "Return the whole branch whose answer scores GOOD_ENOUGH or more."
    )


def test_every_child_is_scored_once_and_noted(exercise):
    maze = Maze(exercise, {"": {"a": 5, "b": 0}, "a": {"ANSWER: x": 9, "c": 1}})
    assert maze.tree == {("a",): 5, ("b",): 0, ("a", "ANSWER: x"): 9, ("a", "c"): 1}, (
        "Put every child's score in `tree`, even a dead end's, or one that comes after a winner."
    )
    assert len(maze.scored) == 4, "A score may cost a model call. Ask for each one once."


def test_the_best_branch_grows_first(exercise):
    maze = Maze(exercise, {"": {"a": 2, "b": 7, "c": 4}})
    assert maze.grown[:2] == ["", "b"], (
        "Grow the best branch first. heappop gives the smallest, so push minus the score."
    )


def test_it_goes_back_to_the_best_branch_anywhere(exercise):
    maze = Maze(exercise, {"": {"a": 7, "b": 5, "c": 1}, "a": {"d": 3, "e": 6}})
    assert maze.grown == ["", "a", "e", "b", "d", "c"], (
        "Keep every open branch in one frontier, and always take the best, at whatever depth."
    )


def test_a_high_score_is_not_an_answer(exercise):
    maze = Maze(exercise, {"": {"a": 10}, "a": {"ANSWER: x": 9}})
    assert maze.winner == ("a", "ANSWER: x"), "Only a branch that is_answer can win. Grow the rest."


def test_a_poor_answer_neither_wins_nor_grows(exercise):
    maze = Maze(exercise, {"": {"ANSWER: x": 7, "a": 2}, "a": {"ANSWER: y": 9}})
    assert maze.winner == ("a", "ANSWER: y"), "An answer below GOOD_ENOUGH doesn't end the search."
    assert maze.grown == ["", "a"], "Nothing follows an answer. Keep it out of the frontier."


def test_the_best_of_several_answers_wins(exercise):
    maze = Maze(exercise, {"": {"ANSWER: x": 8, "ANSWER: y": 10, "ANSWER: z": 9}})
    assert maze.winner == ("ANSWER: y",), "Score all of the children, and return the best answer."


def test_a_dead_end_is_dropped(exercise):
    maze = Maze(exercise, {"": {"a": 0}, "a": {"ANSWER: x": 10}})
    assert maze.grown == [""], "A score of 0 is a dead end. Don't pay to grow it."
    assert maze.reason is not None, "When no branch is open, raise Stopped."


ENDLESS = {"": {"a": 5}, "a": {"a": 5}}


@pytest.mark.parametrize("depth", [1, 3])
def test_no_branch_is_longer_than_max_depth(exercise, depth):
    maze = Maze(exercise, ENDLESS, max_depth=depth)
    assert max(map(len, maze.tree), default=0) == depth, (
        "A branch of max_depth steps is scored, and is not grown."
    )


@pytest.mark.parametrize("calls", [1, 5])
def test_max_calls_is_exact(exercise, calls):
    maze = Maze(exercise, ENDLESS, max_depth=99, max_calls=calls)
    assert len(maze.grown) == calls, "Call propose exactly max_calls times before you give up."
    assert "max_calls" in (maze.reason or ""), "Raise Stopped, with 'max_calls' in its text."


def test_an_answer_at_the_bounds_still_wins(exercise):
    maze = Maze(exercise, {"": {"a": 5}, "a": {"ANSWER: x": 9}}, max_depth=2, max_calls=2)
    assert maze.winner == ("a", "ANSWER: x"), (
        "That answer is paid for. Look for a winner before you look at the bounds."
    )


def test_the_drawing_puts_children_under_their_parent(exercise):
    tree = {("b",): 6.0, ("a",): 2.5, ("b", "d"): 8, ("a", "e"): 0, ("b", "c"): 1}
    tree["b", "d", "f"] = 10
    expected = ["[6] b", "    [8] d", "        [10] f", "    [1] c", "[2.5] a", "    [0] e"]
    assert exercise.draw(tree) == expected, (
        "Return a list of lines. After each branch come its children, four spaces further in, and "
        "in the order of the dict. Write the score with :g."
    )
    assert exercise.draw({}) == [], "An empty tree has no lines."


class Packer:
    """An agent whose model uses its tool whenever it has one, and otherwise proposes an answer."""

    def __init__(self):
        self.sealed = 0
        self.agent = Agent(Scripted([self.reply] * 30), [self.seal])

    def seal(self) -> str:
        self.sealed += 1
        return "Sealed."

    def reply(self, request):
        if request.tools and request.messages[-1]["role"] == "user":
            return call("seal")
        prompt = text_of(request.messages[0])
        if "The steps so far" not in prompt:
            return "Packed."
        return "1. ANSWER: two boxes" if "- Fold." in prompt else "1. Fold.\n2. Tear."


def test_only_the_winner_is_carried_out(exercise):
    packer, tree = Packer(), {}
    answer = exercise.solve(packer.agent, "Pack.", lambda branch: 9 * ("Fold." in branch), tree)
    assert packer.sealed <= 1, (
        "A box was sealed while exploring. Propose with without_tools(agent)."
    )
    assert (packer.sealed, answer) == (1, "Packed."), (
        "Give the winner to the agent that has the tools, and return its answer."
    )
    prompt = exercise.ACT.format(task="Pack.", steps="- Fold.\n- ANSWER: two boxes")
    assert text_of(packer.agent.llm.requests[-1].messages[0]) == prompt, (
        "Fill in ACT with the task, and steps=lines(winner)."
    )
    assert len(tree) == 3, "Pass `tree` on to search, so that the caller can draw it."


def test_a_search_that_stops_has_changed_nothing(exercise):
    packer = Packer()
    try:
        exercise.solve(packer.agent, "Pack.", lambda branch: 9, {}, max_calls=1)
    except exercise.Stopped as reason:
        assert "max_calls" in str(reason), "Pass max_calls by name, or search takes it for a depth."
    else:
        pytest.fail("Pass max_calls on to search, and let its Stopped go up.")
    assert packer.sealed == 0, "With no winner, use no tool."
