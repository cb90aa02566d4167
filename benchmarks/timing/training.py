"""Training steps against PyTorch as installed and at its best, against the machine's peak, and on one thread."""

import contextlib
import statistics
import sys
import time

from timing.tables import heading, row
from timing.turns import PYTORCH, Job, Worker, WorkerError, interleave, ratio, under_run

REFERENCE = "mlp", "lstm", "tree", "pinn", "resnet", "unet", "deep", "gpt2"
FURTHER = "mobilenet", "vit", "bert", "odd_cnn", "odd_gpt"
_CONVOLUTIONAL = {"resnet", "unet", "mobilenet", "odd_cnn"}
_OF_EQUAL_BLOCKS = {"deep", "gpt2", "vit", "bert", "odd_gpt"}
_NOT_COMPILED = {"tree": "its graph differs at every step", "pinn": "torch.compile has no double backward"}

_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}  # For glibc.
_TURN, _SLOW_STEP = 0.2, 0.7  # Seconds.
_CONTENDS = 1.2  # A variant that its trial puts further than this behind the best is not timed again.
_OURS, _INSTALLED = "Rushlight", "as installed"


def _compiling_worker(options):
    return Worker(PYTORCH, _KEEP_MEMORY | {"TORCHINDUCTOR_CACHE_DIR": str(options.compile_cache.resolve())})


def compiled_variant(name, options):
    """Its description, and the options of its job."""
    if name in _NOT_COMPILED:
        raise WorkerError(_NOT_COMPILED[name])
    by_block, channels_last = options.compile == "blocks" and name in _OF_EQUAL_BLOCKS, name in _CONVOLUTIONAL
    how = {"fused": True, "channels_last": channels_last, "compiled": "blocks" if by_block else "whole"}
    return f"compiled{' by block' * by_block}{', channels last' * channels_last}", how


def _compile(worker, name, options):
    """The variant's description and its job."""
    description, how = compiled_variant(name, options)
    worker.call("ready")  # Its start does not count against the cap.
    return description, Job(worker, "training", name, timeout=options.compile_cap, **how)


def fill_cache(options):
    heading("Compilation", "Workload", "Outcome", "Seconds")
    with _compiling_worker(options) as worker:
        for name in options.workloads or (*REFERENCE, *FURTHER):
            start = time.perf_counter()
            try:
                outcome, job = _compile(worker, name, options)
                job.forget()
            except WorkerError as error:
                outcome = str(error)
            row(name, outcome, round(time.perf_counter() - start))


def _peak_flops(workers):
    """The best that any worker reaches on a square float32 product."""
    best = 0
    for size in (768, 1536):
        jobs = [Job(worker, "product", size) for worker in workers]
        for times in interleave({job: job.seconds for job in jobs}, 2, rounds=5).values():
            best = max(best, 2 * size**3 / min(times))
        for job in jobs:
            job.forget()
    return best


def _one_thread_against_all(job, count, rounds):
    def alone(count):
        threads = job.worker.call("set_threads", 1)
        seconds = job.seconds(count)
        job.worker.call("set_threads", threads)
        return seconds

    return ratio(*interleave({"one": alone, "all": job.seconds}, count, rounds).values())


def _race(jobs, options):
    """The step times of ours, of PyTorch as installed and of each variant that contends, and one thread's ratio."""
    trial = {label: job.seconds() for label, job in jobs.items()}
    is_slow, count = trial[_OURS] > _SLOW_STEP, max(round(_TURN / trial[_OURS]), 1)
    if not is_slow:
        trial = {label: job.seconds(count) for label, job in jobs.items()}
    best = min(seconds for label, seconds in trial.items() if label != _OURS)
    timers = {
        label: job.seconds
        for label, job in jobs.items()
        if label in (_OURS, _INSTALLED) or trial[label] <= _CONTENDS * best
    }
    times = interleave(timers, count, (options.rounds or (3 if is_slow else 5)) - 1)
    times = {label: [trial[label], *later] for label, later in times.items()}
    return times, _one_thread_against_all(jobs[_OURS], count, 1 if is_slow else 3)


def training(options):
    with contextlib.ExitStack() as stack:
        workers = Worker(under_run("off")), Worker(PYTORCH), Worker(PYTORCH, _KEEP_MEMORY), _compiling_worker(options)
        ours, installed, tuned, compiling = map(stack.enter_context, workers)
        peak = _peak_flops([ours, installed])
        against = "PyTorch's, s", "Ratio", "PyTorch's best, s", "Ratio", "Its best variant"
        heading("Training", "Workload", "Step, s", *against, "Share of peak", "One thread / all")
        found, notes, compile_seconds = {}, [], 0
        for name in options.workloads or (*REFERENCE, *FURTHER):
            jobs = {_OURS: Job(ours, "training", name), _INSTALLED: Job(installed, "training", name)}
            jobs["eager"] = Job(tuned, "training", name, fused=True)
            if name in _CONVOLUTIONAL:
                jobs["eager, channels last"] = Job(tuned, "training", name, fused=True, channels_last=True)
            if options.compile != "off":
                start = time.perf_counter()
                try:
                    if compile_seconds >= options.compile_total:
                        raise WorkerError(f"the run's {options.compile_total:g} s for compiling were spent")
                    jobs.update([_compile(compiling, name, options)])
                except WorkerError as error:
                    notes.append(f"- `{name}` was not compiled: {error}.")
                    print(notes[-1], file=sys.stderr)
                compile_seconds += time.perf_counter() - start
            found[name] = _report(name, *_race(jobs, options), installed.call("flops", jobs[_INSTALLED].key) / peak)
            for job in jobs.values():
                job.forget()
    _summarise(found, peak, notes)


def _report(name, times, alone, seconds_at_peak):
    step = {label: statistics.median(each) for label, each in times.items()}
    best = min(step.keys() - {_OURS}, key=step.get)
    to_installed, to_best = (ratio(times[_OURS], times[label]) for label in (_INSTALLED, best))
    against = f"{step[_INSTALLED]:.3g}", to_installed, f"{step[best]:.3g}", to_best, best
    row(name, f"{step[_OURS]:.3g}", *against, f"{seconds_at_peak / step[_OURS]:.0%}", alone)
    return to_installed, to_best


def _summarise(found, peak, notes):
    print(f"\n- The peak is {peak / 1e9:.0f} GFLOP/s. A convolution counts as its direct form, so it can pass 100%.")
    print("- Every variant but that as installed has a fused optimizer, and malloc set to keep its memory.")
    for title, names in ("reference", REFERENCE), ("further", FURTHER):
        if pairs := [found[name] for name in names if name in found]:
            installed, best = map(statistics.geometric_mean, zip(*pairs, strict=True))
            print(f"- Geometric mean of {len(pairs)} {title} workloads: {installed:.2f}, and {best:.2f} of the best.")
    print(*notes, sep="\n")
