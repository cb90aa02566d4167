"""What each of two ranks checks of DistributedDataParallel and its companions: `replica_checks.py FOLDER [NAME...]`.

A check's outcome goes to FOLDER/NAME.RANK, as "passed" or a traceback. Those not marked `beyond` hold on PyTorch too.
"""

import collections
import contextlib
import copy
import dataclasses
import io
import itertools
import pickle
import sys
import traceback
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms import Join
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DistributedSampler


def beyond(check):
    check.is_beyond = True
    return check


def close(ours, theirs, tolerance=1e-5):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


def mine(batch):
    return batch.chunk(2)[dist.get_rank()]


def grads(model):
    return [each.grad for each in model.parameters()]


def assert_ranks_agree(tensors):
    for tensor in tensors:
        first = tensor.detach().clone()
        dist.broadcast(first, 0)
        assert torch.equal(first, tensor)


def mlp(*widths):
    layers = [layer for a, b in itertools.pairwise(widths) for layer in (nn.Linear(a, b), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


def with_twin(model, **options):
    """The replica, and a plain copy that stands for one process."""
    replica = DDP(model, **options)
    return replica, copy.deepcopy(model)


def compare_one_pass(replica, twin, batch, tolerance=1e-5):
    for model, inputs in (replica, mine(batch)), (twin, batch):
        model.zero_grad()
        model(inputs).square().mean().backward()
    close(grads(replica), grads(twin), tolerance)


@contextlib.contextmanager
def counted_collectives():
    """Below the public functions, so that one inside a replay would be seen too."""
    counts, start = collections.Counter(), dist.ProcessGroup._start

    def counting(group, name, *args, **kwargs):
        counts[name] += 1
        return start(group, name, *args, **kwargs)

    dist.ProcessGroup._start = counting
    try:
        yield counts
    finally:
        dist.ProcessGroup._start = start


class Convolutional(nn.Module):
    def __init__(self, by_hand=False):
        super().__init__()
        self.by_hand = by_hand
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(c, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.SiLU(inplace=True))
            for c in (3, *[16] * 7)
        )
        self.head = mlp(16, 300, 300, 5)

    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.by_hand else block(x)
        return self.head(x.mean((2, 3)))


def train(model, share, shape, steps=3):
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    for step in range(steps):
        torch.manual_seed(step)
        inputs, labels = torch.randn(shape), torch.randint(5, shape[:1])
        optimizer.zero_grad()
        F.cross_entropy(model(share(inputs)), share(labels)).backward()
        optimizer.step()


def check_two_ranks_give_the_weights_of_one():
    torch.manual_seed(dist.get_rank())
    replica, twin = with_twin(mlp(20, 300, 300, 30, 5), bucket_cap_mb=0.03)
    assert list(replica.state_dict()) == [f"module.{key}" for key in twin.state_dict()]
    train(replica, mine, (16, 20))
    train(twin, lambda batch: batch, (16, 20))
    close(replica.module.state_dict(), twin.state_dict())
    assert_ranks_agree(replica.parameters())


@beyond
def check_a_budget_or_a_checkpoint_changes_no_bit_and_replays_no_collective():
    shape = 16, 3, 32, 32

    def run(by_hand=False, budget=None):
        torch.manual_seed(0)
        before = torch.memory.stats().recomputed_operations
        with torch.memory.budget(budget), counted_collectives() as counts:
            model = nn.SyncBatchNorm.convert_sync_batchnorm(Convolutional(by_hand))
            train(DDP(model), mine, shape)
        return model.state_dict(), counts, torch.memory.stats().recomputed_operations - before

    alone = Convolutional()
    train(alone, lambda batch: batch, shape)
    weights, counts, replayed = run()
    close(weights, alone.state_dict())
    assert (counts["all_gather_into_tensor"], replayed) == (3 * 8, 0), counts
    tight = "5MiB", "7MiB"
    for by_hand, budget in (True, None), (False, tight[dist.get_rank()]), (True, tight[1 - dist.get_rank()]):
        others, other_counts, replayed = run(by_hand, budget)
        assert replayed > 8 and other_counts == counts
        close(others, weights, 0)


@beyond
def check_gradients_outweigh_the_budget():
    def run(budget):
        torch.manual_seed(0)
        with torch.memory.budget(budget):
            model = mlp(*[512] * 13, 5)  # 12 MiB.
            train(DDP(model), mine, (8, 512))
            return [each.detach().numpy().tobytes() for each in model.parameters()]

    spilled = torch.memory.stats().spilled_bytes
    assert run(("5MiB", "9MiB")[dist.get_rank()]) == run(None)
    assert torch.memory.stats().spilled_bytes - spilled > 12 << 20


@beyond
def check_no_second_copy_of_the_gradients():
    def peak(model):
        torch.memory.reset_peak_stats()
        before = torch.memory.stats().allocated
        for _ in range(2):  # The second accumulates.
            model(torch.ones(2, 512)).sum().backward()
        return torch.memory.stats().peak_allocated - before

    alone = peak(mlp(*[512] * 9))
    assert 8 << 20 < alone <= peak(DDP(mlp(*[512] * 9))) < alone + (1 << 20)


def check_buckets_leave_during_backward():
    replica, log = DDP(mlp(4, 300, 300, 300, 300), bucket_cap_mb=0.1), []

    def hook(state, bucket: dist.GradBucket):
        assert [each.shape for each in bucket.gradients()] == [each.shape for each in bucket.parameters()]
        log.append(bucket.is_last())
        return default_hooks.allreduce_hook(state, bucket)

    replica.register_comm_hook(None, hook)
    replica.module[0].weight.register_hook(lambda grad: log.append("first layer"))
    for _ in range(3):
        log.clear()
        replica(torch.ones(2, 4)).sum().backward()
    assert log.index("first layer") >= 2 and log[-1] is True and log.count(True) == 1, log
    with pytest.raises(RuntimeError, match="once"):
        replica.register_comm_hook(None, hook)


def check_compressing_hooks():
    wrapped = default_hooks.fp16_compress_wrapper(default_hooks.allreduce_hook)
    for hook in default_hooks.fp16_compress_hook, wrapped:
        replica, twin = with_twin(mlp(4, 300, 300, 3))
        replica.register_comm_hook(None, hook)
        compare_one_pass(replica, twin, torch.randn(8, 4), 1e-3)
        close(grads(replica), [each.half().float() for each in grads(replica)], 0)


@beyond
def check_bfloat16_and_bad_hooks():
    replica, twin = with_twin(mlp(4, 300, 300, 3))
    replica.register_comm_hook(None, default_hooks.bf16_compress_hook)
    compare_one_pass(replica, twin, torch.randn(8, 4), 1e-2)
    close(grads(replica), [each.bfloat16().float() for each in grads(replica)], 0)
    replica = DDP(mlp(4, 3))
    replica.register_comm_hook(None, lambda state, bucket: bucket.buffer())
    with pytest.raises(RuntimeError, match="must return a Future, not Tensor"):
        replica(torch.ones(4)).sum().backward()


def check_no_sync_and_several_forwards():
    replica, twin = with_twin(mlp(4, 300, 300, 3))
    batches = torch.randn(3, 8, 4)
    for _ in range(2):
        for model in replica, twin:
            model.zero_grad(set_to_none=False)
        with replica.no_sync():
            replica(mine(batches[0])).square().mean().backward()
        alone = torch.autograd.grad(twin(mine(batches[0])).square().mean(), list(twin.parameters()))
        close(grads(replica), list(alone))
        sum(replica(mine(batch)).square().mean() for batch in batches[1:]).backward()
        sum(twin(batch).square().mean() for batch in batches).backward()
        close(grads(replica), grads(twin))


@dataclasses.dataclass
class Output:
    parts: dict


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.never = nn.Linear(300, 300), nn.Linear(300, 300), nn.Linear(2, 2)

    def forward(self, x, branch):
        return Output({"y": [getattr(self, branch)(x) if branch else 2 * x]})


def branch_loss(model, x, branch):
    return model(x, branch).parts["y"][0].square().mean()


def check_unused_parameters():
    replica, twin = with_twin(Branches(), find_unused_parameters=True)
    batch = torch.randn(2, 4, 300)
    for branches in ("left", "right"), ("left", "left"), ("right", "left"):
        for model in replica, twin:
            model.zero_grad()
        branch_loss(replica, batch[dist.get_rank()], branches[dist.get_rank()]).backward()
        (sum(branch_loss(twin, x, branch) for x, branch in zip(batch, branches, strict=True)) / 2).backward()
        close(grads(replica), grads(twin))  # None where no rank has one.


@beyond
def check_a_rank_that_uses_no_parameter():
    replica, twin = with_twin(Branches(), find_unused_parameters=True)
    x = torch.randn(4, 300, requires_grad=True)
    branch_loss(replica, x, ("left", None)[dist.get_rank()]).backward()
    (branch_loss(twin, x, "left") / 2).backward()
    close(grads(replica), grads(twin))


@beyond
def check_unused_parameters_are_named_on_every_rank():
    model, x = Branches(), torch.randn(4, 300)
    del model.never
    replica = DDP(model)
    loss = branch_loss(replica, x, "left")
    (loss + branch_loss(replica, x, "right") if dist.get_rank() else loss).backward()
    with pytest.raises(RuntimeError, match=r"no gradient to right\.weight, right\.bias\. .*find_unused_parameters"):
        replica(x, "left")


def check_two_passes_that_share_the_parameters_out():
    model = Branches()
    del model.never
    replica, twin = with_twin(model)
    batch = torch.randn(8, 300)
    for _ in range(2):
        for model, x in (replica, mine(batch)), (twin, batch):
            for loss in [branch_loss(model, x, branch) for branch in ("left", "right")]:
                loss.backward()
        close(grads(replica), grads(twin))


class Reentrant(torch.autograd.Function):
    @staticmethod
    def forward(ctx, layer, x):
        ctx.layer, ctx.x = layer, x.detach().requires_grad_()
        return layer(x)

    @staticmethod
    def backward(ctx, grad):
        with torch.enable_grad():
            ctx.layer(ctx.x).backward(grad)
        return None, ctx.x.grad


class Repeated(nn.Module):
    def __init__(self, times):
        super().__init__()
        self.times, self.first, self.again = times, nn.Linear(4, 300), nn.Linear(300, 300)

    def forward(self, x):
        x = self.first(x)
        for _ in range(self.times):
            x = Reentrant.apply(self.again, x)
        return x


def check_static_graph_and_nested_passes():
    batch = torch.randn(8, 4)
    model = Repeated(2)
    model.never = nn.Linear(2, 2)
    for replica, twin in with_twin(Repeated(1)), with_twin(model, static_graph=True):
        for _ in range(3):
            compare_one_pass(replica, twin, batch)


@beyond
def check_late_gradients_are_errors():
    replica, batch = DDP(Repeated(1 + dist.get_rank())), torch.randn(8, 4)
    with pytest.raises(RuntimeError, match=r"ready only once, but again\.weight.*static_graph=True"):
        replica(batch).sum().backward()
    replica = DDP(Repeated(0), static_graph=True)
    replica(batch).sum().backward()
    replica.module.times = dist.get_rank()
    with pytest.raises(RuntimeError, match=r"graph has changed.*again\.weight, again\.bias"):
        replica(batch).sum().backward()


class Mixed(nn.Module):
    """Tied, frozen, double, transposed and empty parameters."""

    def __init__(self):
        super().__init__()
        self.embed, self.decode = nn.Embedding(300, 300), nn.Linear(300, 300)
        self.decode.weight = self.embed.weight
        self.frozen, self.wide = nn.Linear(300, 300).requires_grad_(False), nn.Linear(300, 3).double()
        self.turned, self.nothing = nn.Parameter(torch.randn(5, 3).t()), nn.Parameter(torch.ones(0))

    def forward(self, text):
        x = self.decode(self.frozen(self.embed(text))).tanh()
        return self.wide(x.double()).float() @ self.turned + self.nothing.sum()


def check_odd_parameters():
    torch.manual_seed(dist.get_rank())
    replica, twin = with_twin(Mixed())
    assert_ranks_agree(replica.parameters())
    for _ in range(2):
        compare_one_pass(replica, twin, torch.arange(8), 1e-4)
    assert replica.module.turned.grad.stride() == (1, 3)


@beyond
def check_unfreezing_draws_a_warning():
    replica = DDP(Mixed())
    replica.module.frozen.weight.requires_grad_()
    with pytest.warns(UserWarning, match=r"frozen\.weight was frozen") as caught:
        replica(torch.arange(2))
    assert caught[0].filename == __file__


def check_hooks_on_parameters_see_the_own_gradient():
    replica, twin = with_twin(mlp(300, 300, 300))
    batch, seen = torch.randn(8, 300), []
    replica.module[2].weight.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.clone()))
    for _ in range(2):
        compare_one_pass(replica, twin, batch)
    close(seen[-1], torch.autograd.grad(twin(mine(batch)).square().mean(), twin[2].weight)[0])


def check_a_gradient_penalty():
    replica, twin = with_twin(mlp(4, 8, 1))
    batch = torch.randn(8, 4)
    for model, x in (replica, mine(batch).clone()), (twin, batch.clone()):
        y = model(x.requires_grad_())
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        (y.mean() + slope.square().mean()).backward()
    close(grads(replica), grads(twin))


def check_buffers():
    rank = dist.get_rank()
    for options, expected in ({}, 0), ({"forward_sync_buffers": False}, rank):
        model = nn.Linear(2, 2)
        model.register_buffer("scale", torch.full((2,), float(rank)))
        model.register_buffer("flag", torch.tensor(bool(rank)))
        model.register_buffer("gaps", torch.full((4, 4), rank)[::2, ::2])
        model.register_forward_hook(lambda module, inputs, y: y * module.scale)
        replica = DDP(model, **options)
        assert not any(each.any() for each in model.buffers())
        for each in model.buffers():
            each.fill_(rank)
        (replica(torch.ones(2)) + replica(torch.ones(2))).sum().backward()  # The second spoils no saved buffer.
        assert all((each == expected).all() for each in model.buffers())
    with torch.no_grad():  # After one such pass, a rank can evaluate alone.
        replica = DDP(model)
        for _ in range(1 + 2 * rank):
            replica(torch.ones(2))


def check_copies_keep_averaging():
    replica, twin = with_twin(mlp(4, 3))
    for each in copy.deepcopy(replica), pickle.loads(pickle.dumps(replica)), replica:
        compare_one_pass(each, twin, torch.randn(8, 4))


def check_bad_arguments():
    with pytest.raises(RuntimeError, match="not needed"):
        DDP(nn.Linear(2, 2).requires_grad_(False))
    with pytest.raises(ValueError, match="device_ids"):
        DDP(nn.Linear(2, 2), device_ids=[0])
    with pytest.raises(RuntimeError, match="uninitialized"):
        DDP(nn.LazyLinear(2))
    (layer := nn.Linear(2, 2)).register_buffer("grid", torch.arange(4.0).expand(3, 4))
    with pytest.raises(RuntimeError, match="single memory location"):
        DDP(layer)


@beyond
def check_different_models_are_refused_on_every_rank():
    with pytest.raises(RuntimeError, match=r"rank 0 has weight .*\(2, 2\).* rank 1 has weight .*\(3, 2\)"):
        DDP(nn.Linear(2, 2 + dist.get_rank()))
    with pytest.raises(RuntimeError, match=r"rank 0 has nothing.* rank 1 has bias"):
        DDP(nn.Linear(2, 2, bias=bool(dist.get_rank())))


@beyond
def check_device_ids():
    place = torch.device("cuda", dist.get_rank())
    twin = nn.Sequential(nn.Linear(4, 300, bias=False), nn.BatchNorm1d(300), mlp(300, 300, 3))
    replica = DDP(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(twin)).to(place), device_ids=[place.index])
    batch = torch.randn(8, 4)
    replica(input=mine(batch)).square().mean().backward()
    twin(batch).square().mean().backward()
    assert {each.device for each in grads(replica)} == {place}
    close([each.cpu() for each in grads(replica)], grads(twin))


def check_join():
    rank, batches = dist.get_rank(), torch.randn(3, 2, 4, 4)
    for by_world_size in True, False:
        replica, twin = with_twin(mlp(4, 300, 300, 3))
        ours, theirs = (torch.optim.SGD(each.parameters(), 0.1) for each in (replica, twin))
        with replica.join(divide_by_initial_world_size=by_world_size):
            for batch in batches[: 1 + 2 * rank]:
                ours.zero_grad()
                replica(batch[rank]).square().mean().backward()
                ours.step()
        for step, batch in enumerate(batches):
            theirs.zero_grad()
            (twin(batch[1] if step else batch).square().mean() / (2 if step and by_world_size else 1)).backward()
            theirs.step()
        close(replica.module.state_dict(), twin.state_dict())
    with pytest.raises(RuntimeError, match="exhausted"), replica.join(throw_on_early_termination=True):
        for _ in range(1 + rank):
            replica(batches[0]).sum().backward()


def check_join_with_a_sharded_optimizer():
    replica, twin = with_twin(mlp(4, 8, 8, 3))
    batch = torch.randn(4, 4)
    ours = ZeroRedundancyOptimizer(replica.parameters(), torch.optim.SGD, lr=0.1, momentum=0.9)
    theirs = torch.optim.SGD(twin.parameters(), lr=0.1, momentum=0.9)
    with Join([replica, ours]):
        for _ in range(3 - 2 * dist.get_rank()):
            ours.zero_grad()
            replica(batch).square().mean().backward()
            ours.step()
    assert_ranks_agree(replica.parameters())
    if torch.__name__ == "rushlight":  # In PyTorch, a rank that has run out steps with its last gradients.
        for step in range(3):
            theirs.zero_grad()
            (twin(batch).square().mean() / (2 if step else 1)).backward()
            theirs.step()
        close(replica.module.state_dict(), twin.state_dict())


@beyond
def check_sync_batch_norm_on_uneven_batches():
    cases = [(5, {}), (1, {"momentum": None}), (0, {}), (8, {"affine": False}), (3, {"track_running_stats": False})]
    for (cut, options), shape in zip(cases, [(8, 4, 3, 3), (8, 4), (8, 4, 5), (8, 4, 2, 2), (8, 4)], strict=True):
        alone = (nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm1d)(4, **options)
        for parameter in alone.parameters():
            nn.init.normal_(parameter)
        shared = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone))
        part = (slice(cut), slice(cut, None))[dist.get_rank()]
        whole, seed = torch.randn(shape) + 10, torch.randn(shape)
        whole = whole.contiguous(memory_format=torch.channels_last) if cut == 5 else whole
        x = whole[part].clone().requires_grad_()
        ours, theirs = shared(x), alone(whole.requires_grad_())
        ours.backward(seed[part])
        theirs.backward(seed)
        for grad in grads(shared):
            dist.all_reduce(grad)
        close([ours, x.grad, grads(shared)], [theirs[part], whole.grad[part], grads(alone)], 1e-4)
        close(shared.state_dict(), alone.state_dict())
        with counted_collectives() as counts:
            close(shared.eval()(whole), alone.eval()(whole))
        assert not counts


@beyond
def check_sync_batch_norm_among_uneven_graphs_and_inputs():
    class Normalized(Branches):
        def forward(self, x, branch):
            return super().forward(self.norm(self.first(x)), branch)

    model = Normalized()
    model.first, model.norm = nn.Linear(300, 300), nn.SyncBatchNorm(300)
    replica = DDP(model, find_unused_parameters=True)
    for branches in ("left", "left"), ("left", "right"), ("right", "left"):
        branch_loss(replica, torch.randn(4, 300) + dist.get_rank(), branches[dist.get_rank()]).backward()
        assert_ranks_agree(each for each in grads(replica) if each is not None)
    with pytest.raises(RuntimeError, match="rank 0 has run out of inputs, and SyncBatchNorm"), replica.join():
        for _ in range(dist.get_rank()):
            replica(torch.randn(4, 300), "left")


def check_groups_of_one_and_a_rank_with_no_share():
    alone = [dist.new_group([rank]) for rank in range(2)][dist.get_rank()]
    torch.manual_seed(dist.get_rank())
    replica, twin = with_twin(mlp(4, 3), process_group=alone)
    for model in replica, twin:
        model(torch.full((4,), float(dist.get_rank()))).sum().backward()
    close(grads(replica), grads(twin))
    weight = nn.Parameter(torch.zeros(3))
    optimizer, weight.grad = ZeroRedundancyOptimizer([weight], torch.optim.SGD, lr=2), torch.ones(3)
    optimizer.step()
    assert weight.tolist() == [-2] * 3


@beyond
def check_sync_batch_norm_at_its_edges():
    layer = nn.SyncBatchNorm(4)
    with pytest.raises(ValueError, match="more than 1 value"):
        layer(torch.ones(dist.get_rank(), 4))
    layer(torch.ones(0, 4, requires_grad=True)).sum().backward()
    close([layer.running_var, layer.weight.grad], [torch.ones(4), torch.zeros(4)])
    x = torch.randn(8, 4)
    for dtype in torch.float32, torch.bfloat16:
        y = layer.to(dtype)(mine(x).bfloat16().requires_grad_())
        y.sum().backward()
        close(y, mine(F.batch_norm(x, None, None, training=True)).bfloat16(), 2e-2)

    def kept(layer):
        x = torch.ones(64, 4, 1024, requires_grad=True)
        before, y = torch.memory.stats().allocated, layer(x)
        return torch.memory.stats().allocated - before - y.nbytes

    assert kept(nn.SyncBatchNorm(4)) <= kept(nn.BatchNorm1d(4)) < 4096
    stack = nn.Sequential(*(nn.SyncBatchNorm(4) for _ in range(3)))
    assert kept(lambda x: checkpoint(stack, x)) < 4096 < 2 << 20 <= kept(stack)


def check_zero_redundancy():
    def build(model, optimizer):
        groups = [{"params": [*model[0].parameters()], "lr": 0.003}, {"params": [*model[2].parameters()]}]
        made = optimizer(groups, lr=0.001, weight_decay=0.1, eps=1e-3)
        made.add_param_group({"params": model[4].parameters(), "betas": (0.8, 0.9)})
        return made

    def sharded(groups, **options):
        return ZeroRedundancyOptimizer(groups, torch.optim.AdamW, **options)

    def steps(model, optimizer, x):
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        for _ in range(2):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
            scheduler.step()

    replica, twin = with_twin(mlp(300, 300, 300, 3))
    ours, theirs, batch = build(replica.module, sharded), build(twin, torch.optim.AdamW), torch.randn(8, 300)
    steps(replica, ours, mine(batch))
    steps(twin, theirs, batch)
    close(replica.module.state_dict(), twin.state_dict())
    assert (
        0.48 < sum(each.numel() for each in ours.optim.state) / sum(each.numel() for each in twin.parameters()) < 0.52
    )

    ours.consolidate_state_dict(to=1)
    if dist.get_rank() == 1:
        saved, expected = ours.state_dict(), theirs.state_dict()
        close(saved["state"], expected["state"])
        assert saved["param_groups"] == expected["param_groups"]
    else:
        with pytest.raises(RuntimeError, match="consolidate_state_dict"):
            ours.state_dict()

    torch.save(theirs.state_dict(), file := io.BytesIO())
    resumed = build(replica.module, sharded)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert len(resumed.optim.state) == len(ours.optim.state)
    steps(replica, resumed, mine(batch))
    steps(twin, theirs, batch)
    close(replica.module.state_dict(), twin.state_dict())
    assert_ranks_agree(replica.parameters())


def check_the_sampler_asks_the_group():
    assert list(DistributedSampler(range(5), shuffle=False)) == [[0, 2, 4], [1, 3, 0]][dist.get_rank()]


def check_checkpoint_wrapper():
    model = nn.Sequential(mlp(4, 8, 8), mlp(8, 8, 3))
    twin = copy.deepcopy(model)
    apply_activation_checkpointing(model, check_fn=lambda module: isinstance(module, nn.Sequential))
    assert [type(each).__name__ for each in model] == ["CheckpointWrapper"] * 2 and model[0][0].in_features == 4
    assert list(model.state_dict()) == list(twin.state_dict())
    twin[0][0].reset_parameters()
    model.load_state_dict(twin.state_dict())
    compare_one_pass(DDP(model), twin, torch.randn(8, 4))


def main(folder, *chosen):
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    checks = {name.removeprefix("check_"): check for name, check in globals().items() if name.startswith("check_")}
    for name in chosen or checks:
        if torch.__name__ == "rushlight" or not hasattr(checks[name], "is_beyond"):
            outcome = "passed"
            try:
                torch.manual_seed(0)
                checks[name]()
            except (Exception, pytest.fail.Exception):
                outcome = traceback.format_exc()
            Path(folder, f"{name}.{dist.get_rank()}").write_text(outcome)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
