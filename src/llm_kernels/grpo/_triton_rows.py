"""The passes over rows of logits, in Triton.

The main loops move 16 bytes per access and test no single element, which would double their
instructions. They leave a few stragglers to a second step: the ends of a row, which for an odd
vocabulary starts anywhere, and the access that holds the chosen token.
"""

import triton
import triton.language as tl

from llm_kernels._triton_interpreter import round_to, runtime_range
from llm_kernels.grpo._triton_tokens import token_inputs, token_loss

_BODY_ALIGNMENT = tl.constexpr(64)
_STAGES = tl.constexpr(3)
_LOG2_E = tl.constexpr(1.4426950408889634)
# Stands in for the largest logit until there is one: -inf minus -inf would be NaN.
_LOWEST = tl.constexpr(-3.4028234663852886e38)

# Whatever a new batch may change. The compiler would otherwise specialise on it.
_ROWS = ["logits", "group_stride", "row_stride", "vocabulary", "rows", "scored", "first", "ids"]
_OUT = ["out", "out_group_stride", "out_row_stride"]
_TOKENS = ["valid", "old_logp", "ref_logp", "corrections", "advantages", "present", "length"]


@triton.jit
def _cut(row: tl.tensor, vocabulary: tl.tensor, column: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """The aligned body's first column, its length, and where in it `column`'s access starts."""
    to_boundary = (0 - row.to(tl.int64)) & (_BODY_ALIGNMENT - 1)
    head = tl.minimum((to_boundary // (16 // WIDTH)).to(tl.int32), vocabulary)
    return head, (vocabulary - head) & -WIDTH, (column - head) & -WIDTH


@triton.jit
def _tile(start: tl.tensor, cut: tl.tuple, VECTORS: tl.constexpr, WIDTH: tl.constexpr) -> tl.tuple:
    """Offsets in the body, a row for each access, and which accesses to make."""
    _, body, skipped = cut
    vectors = (start + tl.arange(0, VECTORS))[:, None] * WIDTH
    return vectors + tl.arange(0, WIDTH)[None, :], (vectors < body) & (vectors != skipped)


@triton.jit
def _stragglers(cut: tl.tuple, vocabulary: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """Columns that no tile covers: 32 places for the head, 16 for the tail, 16 for the skipped."""
    head, body, skipped = cut
    index = tl.arange(0, 64)
    offsets = tl.where(index < 48, body + index - 32, skipped + index - 48)
    is_skipped = (index < 48 + WIDTH) & (offsets >= 0) & (offsets < body)
    exists = tl.where(index < 48, head + offsets < vocabulary, is_skipped)
    return tl.where(index < 32, index, head + offsets), tl.where(index < 32, index < head, exists)


@triton.jit
def _score_row(
    row: tl.tensor,
    chosen: tl.tensor,
    scores: tl.tensor,
    vocabulary: tl.tensor,
    inverse_temperature: tl.tensor,
    VECTORS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Stores and returns the four scores of `Problem`. An id outside the row scores NaN."""
    exists = (chosen >= 0) & (chosen < vocabulary)
    own = tl.where(exists, tl.load(row + chosen, exists).to(tl.float32), float("nan"))
    column, rate = chosen.to(tl.int32), inverse_temperature * _LOG2_E
    cut = _cut(row, vocabulary, column, WIDTH)
    columns, inside = _stragglers(cut, vocabulary, WIDTH)
    rest = tl.load(row + columns, inside & (columns != column), other=float("-inf"))
    body = tl.multiple_of(row + cut[0], 16)

    # Each access keeps a running maximum and sum of its own, so the loop has no barrier.
    peaks = tl.full([VECTORS, 1], _LOWEST, tl.float32)
    sums = tl.zeros([VECTORS, 1], tl.float32)
    for start in runtime_range(0, cut[1] // WIDTH, VECTORS, num_stages=_STAGES):
        tile, wanted = _tile(start, cut, VECTORS, WIDTH)
        values = tl.load(body + tile, wanted).to(tl.float32)
        higher = tl.where(wanted, tl.maximum(peaks, tl.max(values, 1, keep_dims=True)), peaks)
        added = tl.sum(tl.exp2((values - higher) * rate), 1, keep_dims=True)
        sums = sums * tl.exp2((peaks - higher) * rate) + tl.where(wanted, added, 0.0)
        peaks = higher

    rest = rest.to(tl.float32)
    peak = tl.maximum(tl.maximum(tl.max(peaks), tl.max(rest)), own)
    others = tl.sum(sums * tl.exp2((peaks - peak) * rate)) + tl.sum(tl.exp2((rest - peak) * rate))
    total = others + tl.exp2((own - peak) * rate)
    lp, missed = (own - peak) * inverse_temperature - tl.log(total), others / total
    tl.store(scores, lp)
    tl.store(scores + 1, peak)
    tl.store(scores + 2, total)
    tl.store(scores + 3, missed)
    return lp, peak, total, missed


@triton.jit
def _gradient_terms(slope: tl.tensor, scores: tl.tuple, inverse_temperature: tl.tensor) -> tl.tuple:
    """A row with no slope, masked or clipped, is not read, and its scores may be anything."""
    peak, total, missed = scores
    moves, factor = slope != 0, slope * inverse_temperature
    return (
        slope,
        tl.where(moves, peak, 0.0),
        inverse_temperature * _LOG2_E,
        tl.where(moves, -factor / total, 0.0),
        tl.where(moves, factor * missed, 0.0),
    )


@triton.jit
def _gradient(
    places: tl.tensor, wanted: tl.tensor, terms: tl.tuple, EVICTION: tl.constexpr
) -> tl.tensor:
    """In the logits of tokens that were not chosen."""
    slope, peak, rate, factor, _ = terms
    wanted &= slope + tl.zeros(wanted.shape, tl.float32) != 0
    values = tl.load(places, wanted, other=0.0, eviction_policy=EVICTION).to(tl.float32)
    return tl.exp2((values - peak) * rate) * factor


@triton.jit
def _write_tile(
    row: tl.tensor,
    out_row: tl.tensor,
    start: tl.tensor,
    cut: tl.tuple,
    terms: tl.tuple,
    VECTORS: tl.constexpr,
    WIDTH: tl.constexpr,
    IN_STEP: tl.constexpr,
    EVICTION: tl.constexpr,
) -> None:
    source, target = tl.multiple_of(row + cut[0], 16), out_row + cut[0]
    if IN_STEP:
        target = tl.multiple_of(target, 16)
    tile, wanted = _tile(start, cut, VECTORS, WIDTH)
    gradient = round_to(_gradient(source + tile, wanted, terms, EVICTION), row.dtype.element_ty)
    tl.store(target + tile, gradient, wanted, eviction_policy=EVICTION)


@triton.jit
def _write_stragglers(
    row: tl.tensor,
    out_row: tl.tensor,
    vocabulary: tl.tensor,
    column: tl.tensor,
    cut: tl.tuple,
    terms: tl.tuple,
    WIDTH: tl.constexpr,
) -> None:
    columns, inside = _stragglers(cut, vocabulary, WIDTH)
    gradient = tl.where(columns == column, terms[4], _gradient(row + columns, inside, terms, ""))
    tl.store(out_row + columns, round_to(gradient, row.dtype.element_ty), inside)


@triton.jit(do_not_specialize=[*_ROWS, "valid"])
def grpo_score(
    logits: tl.tensor,
    group_stride: tl.int64,
    row_stride: tl.int64,
    vocabulary: tl.int32,
    rows: tl.int32,
    scored: tl.int32,
    first: tl.int64,
    ids: tl.tensor,
    scores: tl.tensor,
    inverse_temperature: tl.float32,
    valid: tl.tensor,
    VECTORS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """One program per row, which reads it once."""
    group, position = tl.program_id(0) // rows, tl.program_id(0) % rows
    token = first + group * scored + position
    chosen = tl.load(ids + token, position < scored)
    if tl.load(valid + token, position < scored, other=0) != 0:
        row = logits + group * group_stride + position * row_stride
        _score_row(row, chosen, scores + 4 * token, vocabulary, inverse_temperature, VECTORS, WIDTH)


@triton.jit(do_not_specialize=[*_ROWS, *_OUT, "all_rows", "slopes", "upstream", "tiles"])
def grpo_differentiate(
    logits: tl.tensor,
    group_stride: tl.int64,
    row_stride: tl.int64,
    vocabulary: tl.int32,
    rows: tl.int32,
    scored: tl.int32,
    first: tl.int64,
    ids: tl.tensor,
    scores: tl.tensor,
    inverse_temperature: tl.float32,
    out: tl.tensor,
    out_group_stride: tl.int64,
    out_row_stride: tl.int64,
    all_rows: tl.int32,
    slopes: tl.tensor,
    upstream: tl.tensor,
    expected: tl.float32,
    tiles: tl.int32,
    VECTORS: tl.constexpr,
    WIDTH: tl.constexpr,
    IN_STEP: tl.constexpr,
    CONDITIONAL: tl.constexpr,
) -> None:
    """Programs share out the `tiles` tiles of each row: one read and one write."""
    if CONDITIONAL:  # noqa: SIM102
        if tl.load(upstream) == expected:
            return
    for work in runtime_range(tl.program_id(0), all_rows * tiles, tl.num_programs(0)):
        group, position = work // tiles // rows, work // tiles % rows
        token, is_scored = first + group * scored + position, position < scored
        slope = tl.load(slopes + token, is_scored, other=0.0)
        column = tl.load(ids + token, is_scored).to(tl.int32)
        peak = tl.load(scores + 4 * token + 1, is_scored)
        total = tl.load(scores + 4 * token + 2, is_scored)
        missed = tl.load(scores + 4 * token + 3, is_scored)
        terms = _gradient_terms(slope, (peak, total, missed), inverse_temperature)

        row = logits + group * group_stride + position * row_stride
        out_row = out + group * out_group_stride + position * out_row_stride
        cut, start = _cut(row, vocabulary, column, WIDTH), work % tiles * VECTORS
        _write_tile(row, out_row, start, cut, terms, VECTORS, WIDTH, IN_STEP, "")
        if start == 0:
            _write_stragglers(row, out_row, vocabulary, column, cut, terms, WIDTH)


@triton.jit(do_not_specialize=[*_ROWS, *_OUT, *_TOKENS, "weights"])
def grpo_one_pass(
    logits: tl.tensor,
    group_stride: tl.int64,
    row_stride: tl.int64,
    vocabulary: tl.int32,
    rows: tl.int32,
    scored: tl.int32,
    first: tl.int64,
    ids: tl.tensor,
    scores: tl.tensor,
    inverse_temperature: tl.float32,
    out: tl.tensor,
    out_group_stride: tl.int64,
    out_row_stride: tl.int64,
    valid: tl.tensor,
    old_logp: tl.tensor,
    ref_logp: tl.tensor,
    corrections: tl.tensor,
    advantages: tl.tensor,
    present: tl.int32,
    length: tl.int32,
    weights: tl.tensor,
    scale: tl.float32,
    numbers: tl.tuple,
    FAMILY: tl.constexpr,
    BIAS_CORRECTION: tl.constexpr,
    VECTORS: tl.constexpr,
    WIDTH: tl.constexpr,
    IN_STEP: tl.constexpr,
) -> None:
    """Scores a row, then writes its gradient while the row is still in L2."""
    group, position = tl.program_id(0) // rows, tl.program_id(0) % rows
    token = first + group * scored + position
    row = logits + group * group_stride + position * row_stride
    is_valid = tl.load(valid + token, position < scored, other=0) != 0
    chosen = tl.load(ids + token, position < scored)
    slope, peak, total, missed = 0.0, 0.0, 1.0, 0.0
    if is_valid:
        sequence = token.to(tl.int32) // length
        advantage, weight = tl.load(advantages + sequence), tl.load(weights + sequence)
        lp, peak, total, missed = _score_row(
            row, chosen, scores + 4 * token, vocabulary, inverse_temperature, VECTORS, WIDTH
        )
        old, ref, correction = token_inputs(
            lp, token, sequence, is_valid, old_logp, ref_logp, corrections, present
        )
        results = token_loss(
            lp, old, ref, advantage, correction, 0.0, numbers, FAMILY, False, BIAS_CORRECTION
        )
        slope = (results[3] + results[4]) * (weight * scale)

    terms = _gradient_terms(slope, (peak, total, missed), inverse_temperature)
    out_row = out + group * out_group_stride + position * out_row_stride
    cut = _cut(row, vocabulary, chosen.to(tl.int32), WIDTH)
    tiles = tl.cdiv(cut[1], VECTORS * WIDTH)
    # Backwards: what was read last is the likeliest to be in the cache.
    for index in runtime_range(0, tiles, num_stages=_STAGES):
        start = (tiles - 1 - index) * VECTORS
        _write_tile(row, out_row, start, cut, terms, VECTORS, WIDTH, IN_STEP, "evict_first")
    _write_stragglers(row, out_row, vocabulary, chosen.to(tl.int32), cut, terms, WIDTH)


@triton.jit(do_not_specialize=["gradient", *_ROWS[1:5], "all_rows", "upstream"])
def grpo_rescale(
    gradient: tl.tensor,
    group_stride: tl.int64,
    row_stride: tl.int64,
    vocabulary: tl.int32,
    rows: tl.int32,
    all_rows: tl.int32,
    upstream: tl.tensor,
    expected: tl.float32,
    VECTORS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Touches nothing if the expected upstream gradient arrived."""
    arrived = tl.load(upstream)
    if arrived != expected:
        for work in runtime_range(tl.program_id(0), all_rows, tl.num_programs(0)):
            row = gradient + work // rows * group_stride + work % rows * row_stride
            cut = _cut(row, vocabulary, -1, WIDTH)
            body = tl.multiple_of(row + cut[0], 16)
            for start in runtime_range(0, cut[1] // WIDTH, VECTORS):
                tile, wanted = _tile(start, cut, VECTORS, WIDTH)
                _multiply(body + tile, wanted, arrived / expected)
            columns, inside = _stragglers(cut, vocabulary, WIDTH)
            _multiply(row + columns, inside, arrived / expected)


@triton.jit
def _multiply(places: tl.tensor, inside: tl.tensor, factor: tl.tensor) -> None:
    values = tl.load(places, inside)
    tl.store(places, round_to(values.to(tl.float32) * factor, values.dtype), inside)


@triton.jit(do_not_specialize=["factor"])
def grpo_scaled(
    total: tl.tensor,
    out: tl.tensor,
    factor: tl.tensor,
    count: tl.int64,
    VECTORS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """torch's product with a narrower output is not vectorised, and takes twice as long."""
    places = tl.program_id(0).to(tl.int64) * (VECTORS * WIDTH) + tl.arange(0, VECTORS * WIDTH)
    values = tl.load(total + places, places < count) * tl.load(factor)
    tl.store(out + places, round_to(values, out.dtype.element_ty), places < count)
