"""Planted values must not reach the file, while offsets and lengths must."""

import ast

import pytest
import torch

IDS, WEIGHT = [31337, 27183, 14142], 0.7310586


def constants(text):
    nodes = ast.walk(ast.parse(text))
    return [each.value for each in nodes if isinstance(each, ast.Constant)]


def is_near_the_weight(value):
    return isinstance(value, float) and abs(value - WEIGHT) < 0.01


@pytest.mark.parametrize("ids", [IDS, sorted(IDS), IDS[:1], [0, *sorted(IDS)]], ids=str)
def test_ids_and_weights_are_redrawn_however_few_and_lengths_are_kept(kit, record, ids):
    packed = torch.tensor([[411, IDS[0]], [733, IDS[1]]])
    given = torch.tensor([WEIGHT]), torch.tensor([0, 411, 1144]), packed[:, 0], torch.tensor(ids)
    found = record(lambda: kit.attend(*given, torch.full((50000, 1), WEIGHT)))
    near = {each + step for each in IDS for step in (-1, 0, 1)}
    assert not [each for each in constants(found.text) if each in near or is_near_the_weight(each)]
    found.run()
    _, offsets, lengths, drawn, _ = kit.calls[0][0]
    assert (offsets.tolist(), lengths.tolist()) == ([0, 411, 1144], [411, 733])
    assert lengths.stride() == (2,)
    assert drawn.shape == (len(ids),)
    assert set(drawn.tolist()).isdisjoint(IDS)


@pytest.mark.parametrize("name", ["tokens", "ids_offsets", "token_counts", "x"])
def test_no_other_name_keeps_its_values(kit, record, name):
    found = record(lambda: kit.spy(**{name: torch.tensor(IDS)}))
    assert found.cases
    assert set(constants(found.text)).isdisjoint(IDS)


@pytest.mark.parametrize("function", ["gather", "shifted"])
def test_ids_do_not_get_the_name_of_a_neighbour(kit, record, function):
    found = record(lambda: getattr(kit, function)(torch.tensor([3]), torch.tensor(IDS)))
    assert found.counts == [(f"kit.{function}", 1)]
    assert set(constants(found.text)).isdisjoint(IDS)


def test_a_cases_name_does_not_depend_on_drawn_values(kit, record):
    def names(ids, weight):
        return list(record(lambda: kit.spy(torch.tensor(ids), torch.tensor(weight))).cases)

    assert names(IDS, WEIGHT) == names([1, 2, 3], -900.0)


@pytest.mark.parametrize(
    "keywords",
    [
        {"path": "/home/alice/patients.csv"},
        {"path": {"alice": 1}},
        {"path": [torch.ones(1), "alice"]},
        {"path": b"alice"},
        {"token_id": IDS[0]},
        {"input_ids": IDS},
        {"prompt": (IDS[0],)},
        {"batch": {IDS[0]: None}},
        {"weights": [WEIGHT]},
        {"/home/alice": 1},
        {"alice": 1},
    ],
    ids=str,
)
def test_a_call_with_plain_data_is_named_and_not_written(kit, record, keywords):
    found = record(lambda: kit.spy(torch.ones(1), **keywords))
    ((function, reason),) = found.refusals
    assert (function, found.cases) == ("kit.spy", {})
    assert "alice" not in reason


def test_a_modules_strings_and_weights_stay_out(kit, record):
    def program():
        plain, named = kit.Layer(1), kit.Layer(1)
        named.checkpoint = "/home/alice/model.pt"
        for layer in plain, named:
            torch.nn.init.constant_(layer.parts[0].weight, WEIGHT)
            layer(torch.ones(1))

    found = record(program)
    assert found.counts == [("kit.Layer", 1), ("kit.Square", 1)]
    assert "alice" not in found.text
    assert not any(map(is_near_the_weight, constants(found.text)))


def test_labels_stay_within_the_classes_and_as_often_ignored(kit, record):
    labels = torch.randint(600, 700, (400,))
    labels[:100] = -100
    instance, loss = record(lambda: kit.loss(torch.randn(400, 700), labels)).run()
    assert ((instance.labels == -100).sum(), loss.isfinite()) == (100, True)


def test_distinct_indices_and_masks_stay_so(kit, record):
    given = torch.randperm(50), torch.arange(50), torch.arange(50) % 2, torch.randn(50)
    record(lambda: kit.spy(*given)).run()
    slots, positions, mask, _ = kit.calls[0][0]
    assert sorted(slots.tolist()) == positions.tolist() == list(range(50))
    assert set(mask.tolist()) == {0, 1}
