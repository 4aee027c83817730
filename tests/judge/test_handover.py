"""The handover's reader against hostile headers, and against numpy as an oracle."""

import json
import os
import tracemalloc
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepjudge.contract.errors import SubmissionError
from stepjudge.judge.buffers import Buffer
from stepjudge.judge.handover import plan_handover, plan_reductions
from stepjudge.judge.verify import reader
from stepjudge.judge.verify import sample as sampling
from stepjudge.protocol.channel import MAX_REPLY_BYTES, Garbled, ReplyParser
from stepjudge.protocol.messages import (
    LOGITS,
    Layout,
    Logits,
    Offer,
    Piece,
    Task,
    Unreduced,
    Weight,
)
from stepjudge.static_check.strategy import Strategy

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

SHAPES = {"embed": (12, 5), "norm": (7,), "experts": (3, 4, 5), LOGITS: (3, 12)}
LAYOUT = Layout(
    weights=(
        Weight(names=("embed", "head"), shape=SHAPES["embed"]),
        Weight(names=("norm",), shape=SHAPES["norm"]),
        Weight(names=("experts",), shape=SHAPES["experts"]),
    ),
    vocab_size=12,
    lookup_parameters=0,
    attention_width=0,
)
TASK = Task(
    ranks=8,
    device="cpu",
    dtype="float32",
    pretrained=False,
    tokenizer_size=12,
    own_tokenizer=False,
    gradient_checkpointing=False,
    batch_size=2,
    sequence_length=4,
    steps=1,
    optimizer={},
    micro_batch_tokens=8,
)
# Small integers, which bfloat16 holds exactly.
VALUES = {
    name: np.arange(np.prod(shape), dtype=np.float32).reshape(shape) + 50 * index
    for index, (name, shape) in enumerate(SHAPES.items())
}
VALUES["head"] = VALUES["embed"]


def whole(name):
    shape = VALUES[name].shape
    return Piece(name=name, whole=shape, start=(0,) * len(shape), shape=shape)


def offer(*names, logits=None, **fields):
    state = tuple(whole(name) if isinstance(name, str) else name for name in names)
    return Offer(**{"total_tokens": 8, "final_loss": 1.0, "state": state} | fields, logits=logits)


def logits_of(*ranks, shape=(1, 3, 12), piece=None):
    return Logits(shape=shape, ranks=ranks, last_row=piece or whole(LOGITS))


def piece_at(name, axes):
    """The piece that has these indices along each dimension."""
    gaps = [
        (dim, at, b - a - 1)
        for dim, axis in enumerate(axes)
        for at, (a, b) in enumerate(pairwise(axis), 1)
        if b - a > 1
    ]
    start, shape = [axis[0] for axis in axes], map(len, axes)
    return Piece(name=name, whole=VALUES[name].shape, start=start, shape=shape, gaps=gaps)


def indices_of(piece):
    return [
        [start + i + sum(n for d, at, n in piece.gaps if d == dim and at <= i) for i in range(size)]
        for dim, (start, size) in enumerate(zip(piece.start, piece.shape, strict=True))
    ]


def hand_over(offers, dtype="float32", strategy=None, values=lambda slot: VALUES, into=None):
    task = TASK.model_copy(update={"dtype": dtype})
    plan = plan_handover(offers, LAYOUT, task, strategy or Strategy(pp_size=len(offers)))
    sample = sampling.draw_sample(LAYOUT, 4, "seed")
    with Buffer() as buffer:
        os.ftruncate(buffer.descriptor, plan.sizes[0])
        for slot in plan.slots:
            box = np.ix_(*indices_of(slot.piece))
            data = np.ascontiguousarray(values(slot)[slot.piece.name][box])
            data = data if dtype == "float32" else (data.view(np.uint32) >> 16).astype(np.uint16)
            os.pwrite(buffer.descriptor, data.tobytes(), slot.offset)
        if into:
            reader.assemble([buffer.descriptor], plan, LAYOUT, dtype, into)
        return reader.read_result([buffer.descriptor], plan, sample, dtype), plan, sample


def frame(body):
    return len(body).to_bytes(4) + body


@st.composite
def sharded(draw, name):
    """A tensor with each dimension in two parts, cut or strided, dealt out to eight ranks."""
    parts = []
    for n in VALUES[name].shape:
        first = draw(st.sets(st.integers(0, n - 1)) | st.integers(0, n).map(range).map(set))
        parts.append([sorted(part) for part in (first, set(range(n)) - first) if part])
    pieces = [piece_at(name, axes) for axes in product(*parts)]
    return dict(zip(draw(st.permutations(range(8))), pieces, strict=False))


@seeded
@given(
    parts=st.tuples(sharded("head"), sharded("norm"), sharded("experts")),
    row=sharded(LOGITS),
    dtype=st.sampled_from(["float32", "bfloat16"]),
    sampled=st.sampled_from([20, 1000]),
)
def test_any_sharding_reads_back_as_the_whole(parts, row, dtype, sampled):
    offers = [
        offer(
            *(part[rank] for part in parts if rank in part),
            logits=Logits(shape=(2, 3, 12), ranks=range(8), last_row=row.get(rank)),
        )
        for rank in range(8)
    ]
    with pytest.MonkeyPatch.context() as patch, Buffer() as assembled:
        patch.setattr(reader, "_CHUNK_ELEMENTS", 7)
        patch.setattr(sampling, "WEIGHT_ELEMENTS", sampled)
        patch.setattr(sampling, "_LEAST_PER_TENSOR", 2)
        result, _, sample = hand_over(offers, dtype, into=assembled)
        if dtype == "float32":
            weights = b"".join(VALUES[weight.name].tobytes() for weight in LAYOUT.weights)
            assert os.pread(assembled.descriptor, len(weights), 0) == weights
    spans = zip(SHAPES, sample.spans, strict=True)
    expected = np.concatenate([VALUES[name].ravel()[sample.indices[span]] for name, span in spans])
    assert np.array_equal(np.concatenate([result.weights, result.logits]), expected)
    assert (len(result.weights) < LAYOUT.parameters) == (sampled == 20)
    assert not result.spread.any()
    assert not result.non_finite


extents = st.lists(st.sampled_from([0, 1, 3, 5, 7, 12, 2**31, 2**40 - 1]), max_size=4).map(tuple)
wild_piece = st.builds(
    Piece, name=st.sampled_from([*VALUES, "other"]), whole=extents, start=extents, shape=extents
)
near_piece = st.builds(
    lambda piece, field, value: piece.model_copy(update={field: value}),
    st.sampled_from([whole(name) for name in VALUES]),
    st.sampled_from(["whole", "start", "shape"]),
    extents,
)
gapped_piece = st.builds(
    lambda name, gaps: piece_at(name, [[0, 1]] * VALUES[name].ndim).model_copy(
        update={"gaps": gaps}
    ),
    st.sampled_from(list(VALUES)),
    st.lists(st.tuples(*[st.sampled_from([0, 1, 2, 9, 2**40 - 1])] * 3), max_size=3).map(tuple),
)
any_piece = (
    st.sampled_from([whole(name) for name in VALUES]) | near_piece | wild_piece | gapped_piece
)
any_offer = st.builds(
    Offer,
    total_tokens=st.none() | st.integers(-5, 5),
    final_loss=st.none() | st.floats(),
    logits=st.none()
    | st.builds(
        Logits, shape=st.just((1, 3, 12)) | extents, ranks=extents, last_row=st.none() | any_piece
    ),
    state=st.lists(any_piece, max_size=6),
)


@seeded
@given(st.lists(any_offer | st.just(offer("head", "norm", logits=logits_of(0, 1))), min_size=1))
def test_any_offers_give_a_bounded_plan_or_a_rejection(offers):
    try:
        result, plan, _ = hand_over(offers)
    except SubmissionError as error:
        assert error.code
    else:
        assert plan.sizes[0] <= len(offers) * sum(v.nbytes + 64 for v in VALUES.values())
        assert len(result.weights) == LAYOUT.parameters


@seeded
@given(data=st.data(), cut=st.integers(1, 50))
def test_a_damaged_message_is_a_reply_or_garbled(data, cut):
    good = offer("embed", logits=logits_of(0))
    body = bytearray(frame(good.model_dump_json().encode()))
    edits = data.draw(
        st.dictionaries(st.integers(0, len(body) - 1), st.integers(0, 255), max_size=3)
    )
    for index, byte in edits.items():
        body[index] = byte
    parser = ReplyParser()
    try:
        replies = [r for i in range(0, len(body), cut) for r in parser.feed(body[i : i + cut])]
    except Garbled:
        assert edits
    else:
        assert replies == [good] if not edits else all(isinstance(r, Offer) for r in replies)


@pytest.mark.parametrize(
    "message",
    [
        b"\xff\xff\xff\xff",
        (MAX_REPLY_BYTES + 1).to_bytes(4),
        frame(b"[" * 1_000_000),
        frame(b'{"kind": "offer", "state": [' + b"0," * 1_000_000 + b"0]}"),
        frame(b'{"kind": "exited", "status": 0, "rank": ' + b"9" * 1_000_000 + b"}"),
        frame(json.dumps({"kind": "go"}).encode()),
    ],
    ids=["4 GB", "just too long", "nested", "many errors", "huge integer", "a command"],
)
def test_a_hostile_message_is_garbled_without_a_large_allocation(message):
    tracemalloc.start()
    try:
        with pytest.raises(Garbled):
            ReplyParser().feed(message)
        assert tracemalloc.get_traced_memory()[1] < 8 * MAX_REPLY_BYTES
    finally:
        tracemalloc.stop()


def test_a_complete_rank_0_spares_the_others_and_other_replicas_logits_are_ignored():
    nonsense = Piece(name="norm", whole=(1,), start=(0,), shape=(1,))
    offers = [
        offer("head", "norm", "experts", logits=logits_of(0, shape=(1,)), final_loss=5.0),
        offer(nonsense, logits=logits_of(1), final_loss=2.0),
        offer("embed", logits=logits_of(2)),
        offer(),
    ]
    result, plan, _ = hand_over(offers, strategy=Strategy(dp_size=2, pp_size=2))
    written = {rank: set(names) for rank, names in plan.offsets().items()}
    assert written == {0: {"head", "norm", "experts"}, 1: {LOGITS}}
    assert result.loss == 2.0


@pytest.mark.parametrize(("rows", "writer"), [(1, 1), (2, 0)])
def test_logits_with_more_rows_than_a_batch_are_those_of_all_replicas(rows, writer):
    shard = logits_of(0, 1, shape=(2 * rows, 3, 12))
    offers = [offer(*ALL, logits=shard.model_copy(update={"rows_after": n})) for n in (rows, 0)]
    _, plan, _ = hand_over(offers, strategy=Strategy(dp_size=2))
    assert [slot.rank for slot in plan.slots if slot.piece.name == LOGITS] == [writer]


def test_ranks_reduce_only_what_all_their_peers_offer_alike_and_in_one_order():
    def terms(*names, ranks=(0, 1), form=""):
        return [Unreduced(name=name, ranks=ranks, form=form) for name in names]

    offers = [
        offer(unreduced=terms("norm", "embed", "head", "experts", "other")),
        offer(unreduced=terms("embed", "norm", "other") + terms("experts", form="wider")),
        offer(unreduced=terms("norm", ranks=(2, 3))),
    ]
    assert plan_reductions(offers, LAYOUT) == dict.fromkeys((0, 1), ("embed", "norm"))


def test_copies_that_differ_and_values_that_are_not_finite_are_seen():
    offers = [offer("embed", "norm"), offer("head", "experts", logits=logits_of(1))]
    changed = VALUES | {"head": VALUES["head"] + 2, "norm": np.full(7, np.inf, np.float32)}
    result, _, sample = hand_over(offers, "bfloat16", values=lambda slot: changed)
    assert (result.spread[sample.spans[0]] == 2).all()
    assert result.holders["embed"] == [0, 1]
    assert result.non_finite == {"norm": 7}


ALL = ("embed", "norm", "experts")
HALF = Piece(name="norm", whole=(7,), start=(0,), shape=(4,))


@pytest.mark.parametrize(
    ("code", "given_offer"),
    [
        ("missing_logits", offer(*ALL)),
        ("missing_logits", offer(*ALL, logits=logits_of(0, shape=(1,)))),
        ("invalid_logits_shape", offer(*ALL, logits=logits_of(0, shape=(3, 12)))),
        ("invalid_logits_shape", offer(*ALL, logits=logits_of(0, shape=(1, 3, 6)))),
        ("sequence_truncation", offer(*ALL, logits=logits_of(0, shape=(1, 2, 12)))),
        ("loss_mismatch", offer(*ALL, logits=logits_of(0), final_loss=None)),
        ("token_count_mismatch", offer(*ALL, logits=logits_of(0), total_tokens=None)),
        ("missing_final_state", offer(logits=logits_of(0))),
        ("incomplete_final_state", offer("embed", "norm", logits=logits_of(0))),
        ("incomplete_final_state", offer("embed", "experts", HALF, logits=logits_of(0))),
        (
            "invalid_final_state_shape",
            offer("embed", "experts", HALF.model_copy(update={"whole": (4,)}), logits=logits_of(0)),
        ),
    ],
)
def test_each_wrong_result_has_its_code(code, given_offer):
    with pytest.raises(SubmissionError) as caught:
        hand_over([given_offer])
    assert caught.value.code == code


def test_the_sample_of_a_large_model_is_small_secret_and_has_every_tensor():
    sizes = [(262_145, 3584), *[(18_944, 3584)] * 100, (3584,), (512,)]
    weights = tuple(Weight(names=(str(i),), shape=shape) for i, shape in enumerate(sizes))
    layout = LAYOUT.model_copy(update={"weights": weights, "vocab_size": 262_145})
    sample, other = (sampling.draw_sample(layout, 1024, seed) for seed in "ab")
    assert 2_000_000 <= sum(sample.counts[:-1]) < 2_200_000
    assert min(sample.counts) == 512
    assert (sample.indices == other.indices).mean() < 0.01
    for weight, span in zip(weights, sample.spans, strict=False):
        indices = sample.indices[span]
        assert (np.diff(indices) > 0).all()
        assert 0.99 * weight.size < indices[-1] < weight.size
