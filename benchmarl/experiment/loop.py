"""The training loop."""

import math
import sys
import time
from contextlib import suppress
from typing import Any

from torch import Tensor
from tqdm import tqdm

from benchmarl._core import ranks
from benchmarl._core.signals import StopRequest
from benchmarl.experiment.finite import check_steps
from benchmarl.experiment.metrics import final_info_metrics
from benchmarl.experiment.origins import record_origins
from benchmarl.experiment.persistence import crossed
from benchmarl.results.episode_means import episode_mean
from benchmarl.results.result_file import ABSOLUTE_METRICS

_NO_SCORE = "none for all, since the groups may be rivals. Compare runs with benchmarl crossplay."


class TrainingLoop:
    def __init__(self, experiment: Any) -> None:
        self._experiment = experiment
        self._latest_returns: Tensor | None = None  # set if the last iteration was evaluated

    def run(self) -> None:
        experiment, persistence = self._experiment, self._experiment._persistence
        persistence.check_seed()
        experiment._line_up.check_can_train()
        if not self._iterations_left():
            if experiment._writes:
                print("The budget is already used. Raise experiment.max_n_frames to train further.")
            results = experiment.logger.json_writer
            if ranks.of_first(results is not None and ABSOLUTE_METRICS in results.run_data):
                return
        with StopRequest() as stop:
            persistence.prepare_to_train()
            if experiment._writes:
                record_origins(experiment, experiment._line_up.origins())
            experiment.collector.memory.keep_workers_through_signals()
            for loss in experiment.losses.values():  # a callback may have drawn new weights
                ranks.copy_from_first(loss.parameters())
            self._train(stop)
            if _must_stop(stop) or experiment.config.checkpoint_at_end:
                persistence.save()
        if stop.received:
            with suppress(OSError):
                if experiment._writes:
                    print(f"Saved {persistence.last_checkpoint}", file=sys.stderr)
                    print(f"Resume with: {persistence.resume_command()}", file=sys.stderr)
            raise stop.exception()
        if experiment._writes:
            self._conclude()

    def _train(self, stop: StopRequest) -> None:
        experiment, done = self._experiment, self._experiment.n_iters_performed
        total, hidden = done + self._iterations_left(), not experiment._writes
        progress = tqdm(initial=done, total=total, unit="iteration", disable=hidden)
        try:
            while min(ranks.of_all(self._iterations_left())) and not _must_stop(stop):
                frames_before = experiment.total_frames
                with experiment._stream:
                    self.iterate()
                experiment._persistence.save_if_due(frames_before)
                if not math.isnan(experiment.mean_return):
                    progress.set_description(f"mean return = {self._training_return()}", False)
                with suppress(OSError):  # the signal that stops us may also have ended a `tee`
                    progress.update()
        finally:
            with suppress(OSError):
                progress.close()

    def iterate(self) -> None:
        experiment, logger = self._experiment, self._experiment.logger
        step, frames_before = experiment.n_iters_performed, experiment.total_frames
        started = time.perf_counter()
        batch = experiment.collector.collect()
        check_steps(batch, experiment.group_map, frames_before)
        experiment._evaluator.rivalry.watch(batch)
        frames = batch.numel() * ranks.count()
        experiment.total_frames += frames
        experiment.mean_return = logger.log_collection(
            batch, experiment.task, experiment.total_frames, step
        )
        logger.log(final_info_metrics(experiment.collector.env), step)
        collected = time.perf_counter()
        experiment._notify("on_batch_collected", batch)
        batch = batch.detach()
        if experiment.callbacks:
            check_steps(batch, experiment.group_map, frames_before)

        groups, line_up = list(experiment.train_group_map), experiment._line_up
        with experiment._preparation.learning_from(batch, [*groups, *line_up.seen_by_critics()]):
            for group in groups:
                updates = experiment._learner.train(group, line_up.to_learn_from(batch, group))
                logger.log_training(group, updates, step)
                experiment._notify("on_train_end", updates, group)
                experiment._learner.advance_exploration(group, frames)
        trained = time.perf_counter()

        interval = experiment.config.evaluation_interval
        is_due = step == 0 or crossed(frames_before, experiment.total_frames, interval)
        self._latest_returns = None
        if is_due and self._evaluates():
            self._latest_returns = experiment._evaluate()
            experiment._evaluator.consider(self._latest_returns)

        elapsed = time.perf_counter() - started
        experiment.total_time += elapsed
        bookkeeping = {
            "timers/collection_time": collected - started,
            "timers/training_time": trained - collected,
            "timers/iteration_time": elapsed,
            "timers/total_time": experiment.total_time,
            "counters/current_frames": frames,
            "counters/total_frames": experiment.total_frames,
            "counters/iter": step,
        }
        logger.log(bookkeeping, step)
        experiment.n_iters_performed += 1
        logger._end_iteration(experiment.n_iters_performed)

    def _iterations_left(self) -> int:
        """Read anew each time, because a callback may change the budget."""
        experiment, config = self._experiment, self._experiment.config
        left = []
        if config.max_n_iters is not None:
            left.append(config.max_n_iters - experiment.n_iters_performed)
        if config.max_n_frames is not None:
            frames = config.max_n_frames - experiment.total_frames
            left.append(-(-frames // (experiment.collector.frames_per_batch * ranks.count())))
        return max(min(left), 0)

    def _training_return(self) -> str:
        rivalry = self._experiment._evaluator.rivalry
        return rivalry.describe_sides() or f"{self._experiment.mean_return:.4g}"

    def _evaluates(self) -> bool:
        config = self._experiment.config
        return config.evaluation and bool(config.loggers or config.create_json)

    def _conclude(self) -> None:
        """Measure the final and the best policy, and say where everything is."""
        experiment, evaluator = self._experiment, self._experiment._evaluator
        lines = {}
        if self._evaluates():
            final = self._latest_returns
            if final is None:  # it must stand for "best" too, or that could be an early policy
                final = evaluator.measure_current()["return"]
                evaluator.consider(final)
            experiment._persistence.keep_closing_best()
            sides = evaluator.rivalry.sides
            lines["Final return"] = _NO_SCORE if sides else _describe(final)
            experiment._final_return = final.mean().item()
            if experiment.logger.json_writer is not None:
                absolute = evaluator.measure_best()
                experiment.logger._log_absolute(absolute)
                sides = evaluator.rivalry.sides
                best = "the latest" if sides else _describe(absolute["return"])
                lines["Best policy"] = f"{best}, from frame {evaluator.best_frames}"
                learners = experiment.config._learners(experiment.group_map)
                for group in sides or (learners if len(learners) > 1 else ()):
                    lines[f"  {group}"] = _describe(absolute[f"{group}_return"])
                lines["Results"] = str(experiment.logger.json_writer.path)
            elif sides:
                current = evaluator.measure_current()
                lines |= {f"  {group}": _describe(current[f"{group}_return"]) for group in sides}
        elif not math.isnan(experiment.mean_return):
            lines["Final return"] = f"{self._training_return()} (in training)"
        lines["Run folder"] = str(experiment.folder_name)
        if experiment._persistence.last_checkpoint:
            lines["Checkpoint"] = str(experiment._persistence.last_checkpoint)
        for label, text in lines.items():
            print(f"{label + ':':<13} {text}")


def _must_stop(stop: StopRequest) -> bool:
    """A signal to any rank stops them all, after the same iteration."""
    received = next(filter(None, ranks.of_all(stop.received)), None)
    stop.received = stop.received or received
    return received is not None


def _describe(returns: Tensor) -> str:
    estimate = episode_mean(returns.tolist())
    return f"{estimate.mean:.4g} (95% interval: {estimate.interval()}; {len(returns)} episodes)"
