"""What Temporal remembers of a run: which session is due, and which approvals it waits for.

A workflow is replayed from its history, so it does no work itself. The work is one activity, which
resumes the session from the store. That makes it safe to retry on any worker.
"""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

NAME, ACTIVITY = "hello-agents-run", "hello-agents-resume"
HEARTBEAT = timedelta(seconds=10)  # a worker that is silent for this long counts as dead
RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=10), maximum_attempts=100)


@workflow.defn(name=NAME)
class AgentRun:
    def __init__(self) -> None:
        self.decisions: dict[str, bool] = {}

    # People type these by hand, and a signal that its handler can't take blocks the workflow.
    @workflow.signal
    def approve(self, approval_id: str = "", *ignored: object) -> None:
        self.decisions.setdefault(approval_id, True)

    @workflow.signal
    def deny(self, approval_id: str = "", *ignored: object) -> None:
        self.decisions.setdefault(approval_id, False)

    @workflow.run
    async def run(self, session_id: str) -> None:
        decided: dict[str, bool] = {}
        while waiting := await self._resume(session_id, decided):
            # No worker is busy meanwhile, so this may take days.
            await workflow.wait_condition(lambda: all(id in self.decisions for id in waiting))
            decided = {id: self.decisions[id] for id in waiting}

    async def _resume(self, session_id: str, decided: dict[str, bool]) -> list[str]:
        try:
            waiting: list[str] = await workflow.execute_activity(
                ACTIVITY,
                args=[session_id, decided],
                start_to_close_timeout=timedelta(days=7),
                heartbeat_timeout=HEARTBEAT,
                retry_policy=RETRIES,
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
        except ActivityError:
            if workflow.cancellation_reason() is None:
                raise
        if workflow.cancellation_reason() is not None:  # an activity that ends first swallows it
            raise asyncio.CancelledError
        return waiting
