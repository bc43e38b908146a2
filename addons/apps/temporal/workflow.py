"""What Temporal remembers of a run: which session is due, and which approvals it waits for.

A workflow is replayed from its history, so it does no work itself. The work is one activity, which
resumes the session from the store. That makes it safe to retry on any worker.
"""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

NAME, ACTIVITY = "hello-agents-run", "hello-agents-resume"
HEARTBEAT = timedelta(seconds=10)  # a worker that is silent for this long counts as dead
RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=10), maximum_attempts=100)


@workflow.defn(name=NAME)
class AgentRun:
    def __init__(self) -> None:
        self.decisions: dict[str, bool] = {}

    @workflow.signal
    def approve(self, approval_id: str) -> None:
        self.decisions.setdefault(approval_id, True)

    @workflow.signal
    def deny(self, approval_id: str) -> None:
        self.decisions.setdefault(approval_id, False)

    @workflow.run
    async def run(self, session_id: str) -> None:
        decided: dict[str, bool] = {}
        while waiting := await self._resume(session_id, decided):
            # No worker is busy meanwhile, so this may take days.
            await workflow.wait_condition(lambda: all(id in self.decisions for id in waiting))
            decided = {id: self.decisions[id] for id in waiting}

    async def _resume(self, session_id: str, decided: dict[str, bool]) -> list[str]:
        waiting: list[str] = await workflow.execute_activity(
            ACTIVITY,
            args=[session_id, decided],
            start_to_close_timeout=timedelta(days=7),
            heartbeat_timeout=HEARTBEAT,
            retry_policy=RETRIES,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        return waiting
