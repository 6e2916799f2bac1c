"""The `tune` job."""

from nerdist.jobs.job import JobContext
from nerdist.jobs.planning.plan import Plan
from nerdist.jobs.tagger_job import TaggerJob, TaggerRun
from nerdist.jobs.tuning.search import HyperparameterSearch
from nerdist.jobs.tuning.trial_selection import select_trials
from nerdist.nesting import Groups


class TuneJob(TaggerJob[HyperparameterSearch]):
    """Runs one hyperparameter search for each part. A later stage reads the best trial of each earlier search."""

    def __init__(self, plan: Plan, context: JobContext) -> None:
        super().__init__(plan, context)
        self.searches: dict[Groups, HyperparameterSearch] = {}

    def create_tasks(self, stage_index: int) -> list[HyperparameterSearch]:
        searches = {groups: HyperparameterSearch(self, groups) for groups in self.plan.stages[stage_index]}
        self.searches.update(searches)
        unfinished_groups = [groups for groups, search in searches.items() if search.has_next_run(timed_out=False)]
        for groups in unfinished_groups:
            self.create_spec(groups)  # caches the embeddings and input predictions, while no trial holds a device
        return [searches[groups] for groups in unfinished_groups]

    def get_input_run(self, groups: Groups) -> TaggerRun:
        return self.searches[groups].get_best_run()

    def select_runs(self) -> list[TaggerRun]:
        return select_trials(self, list(self.searches.values()))
