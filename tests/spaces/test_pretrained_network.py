import functools
import json
import random
import subprocess
import sys
from dataclasses import asdict, replace

import onnxruntime
import pytest
import timm
import torch
from torch.nn import functional as F
from torch.optim.swa_utils import update_bn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from evo_nas import storage
from evo_nas.errors import InputError
from evo_nas.seeding import generator_for
from evo_nas.spaces.pretrained.backbone import FAMILIES, _epsilon, describe, load_backbone
from evo_nas.spaces.pretrained.cost import cost_of
from evo_nas.spaces.pretrained.genes import GeneMap, sizes_for
from evo_nas.spaces.pretrained.genotype import PretrainedGenotype
from evo_nas.spaces.pretrained.head import fit_head
from evo_nas.spaces.pretrained.importance import _greedy_order, with_ridge
from evo_nas.spaces.pretrained.network import Child
from evo_nas.spaces.pretrained.repair import repaired
from evo_nas.spaces.pretrained.space import Pretrained, Source
from evo_nas.spaces.runtime import to_onnx

CLASSES, SIZES = 3, ((48, 64), (64, 96))
REAL = "mobilenetv3_small_100.lamb_in1k"
TINY = {
    "mobilenetv3_small_050": {},
    "mobilenetv4_conv_small_035": {},
    "tinynet_e": {},
    "mobilenetv2_035": {},
    "resnet18": {"channels": [16, 16, 24, 32]},
    "resnet26": {"channels": [8, 16, 16, 24]},
}
close = functools.partial(assert_close, atol=2e-3, rtol=2e-3)


def pictures(count=8, channels=3, size=SIZES[1], seed=0):
    """Smooth, so that they still differ once pooled."""
    coarse = torch.rand(count, channels, 4, 4, generator=generator_for(seed, "pictures"))
    return F.interpolate(coarse, size, mode="bilinear")


def layout_of(backbone):
    return Source("", sizes_for(1, 1), (3, 64, 96), CLASSES, backbone)


def blank(backbone):
    return Pretrained().network(layout_of(backbone))


def supernet_of(name):
    backbone, weights = load_backbone(str(name))
    supernet = blank(backbone)
    supernet.blocks.load_state_dict(weights | dict(supernet.blocks.named_buffers()))
    supernet.sort_channels(pictures(32))
    supernet.fit_classifiers([(pictures(32), torch.arange(32) % CLASSES)], SIZES[1])
    return supernet


@pytest.fixture(scope="module", params=TINY)
def saved(request, tmp_path_factory, save_tiny):
    folder = tmp_path_factory.mktemp("backbone")
    return save_tiny(request.param, folder, **TINY[request.param]), supernet_of(folder)


@pytest.fixture
def supernet(saved):
    return saved[1]


@pytest.fixture
def space(supernet):
    return GeneMap(supernet.backbone, SIZES)


@pytest.fixture(scope="module")
def mobilenet(tmp_path_factory, save_tiny):
    folder = tmp_path_factory.mktemp("mobilenet")
    save_tiny("mobilenetv3_small_050", folder)
    return supernet_of(folder)


def draws(space, count):
    draw = random.Random(0).randrange
    return [space.whole, space.smallest, *([*map(draw, space.choices)] for _ in range(count))]


def children(space, count=5):
    return [*map(space.decode, draws(space, count))]


def run(model, images):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: images.numpy()})[0])


@torch.no_grad()
def assert_same_features(network, supernet):
    images, space = pictures(), GeneMap(supernet.backbone, SIZES)
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.eps = _epsilon(norm)
    expected = network.train().forward_features(supernet.normalise(images)).mean((2, 3))
    [features] = supernet.features_of_each(images, [space.decode(space.whole)])
    close(features.sort().values, expected.sort().values)


def test_the_sorted_whole_backbone_gives_timms_features(saved):
    assert_same_features(*saved)


def test_real_weights():
    supernet = supernet_of(REAL)
    assert_same_features(timm.create_model(REAL, pretrained=True), supernet)
    backbone = supernet.backbone
    assert (backbone.name, backbone.licence, backbone.std[0]) == (REAL, "apache-2.0", 0.229)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_child_gives_the_supernets_logits(supernet, space, channels):
    for genotype in children(space):
        images = pictures(channels=channels, size=genotype.size)
        logits = supernet(images, genotype)
        assert logits.std() > 1e-3
        close(supernet.extract(genotype)(images), logits)


def test_children_scored_together_score_as_they_do_alone(supernet, space):
    genotypes = [*children(space), *map(space.decode, space.simple_rules(1)["last blocks cut"])]
    images = pictures(size=(50, 70))
    alone = torch.stack([supernet(images, genotype) for genotype in genotypes])
    assert_close(torch.stack([*supernet.classify_each(images, genotypes)]), alone)


def test_the_supernet_keeps_no_statistics_and_draws_nothing(supernet, space):
    before = {name: value.clone() for name, value in supernet.state_dict().items()}
    state, genotype = torch.get_rng_state(), children(space)[-1]
    assert_close(supernet.train()(pictures(), genotype), supernet.eval()(pictures(), genotype))
    repaired(supernet, genotype, pictures())
    assert_close(dict(supernet.state_dict()), before, atol=0, rtol=0)
    assert torch.equal(state, torch.get_rng_state())


def test_cost_is_what_torch_counts(space):
    for genotype in children(space):
        child = Child(layout_of(space.backbone), Pretrained(), genotype).eval()
        with FlopCounterMode(display=False) as counter:
            child(pictures(1, size=genotype.size))
        cost = cost_of(space.backbone, genotype, CLASSES)
        assert 2 * cost.macs == counter.get_total_flops()
        assert cost.params == sum(weight.numel() for weight in child.parameters())


def test_each_network_has_one_spelling_and_survives_json(space):
    backbone = storage.parsed(Source, asdict(layout_of(space.backbone))).backbone
    assert backbone == space.backbone
    least, spellings = cost_of(backbone, space.decode(space.smallest), CLASSES), {}
    for genes in draws(space, 200):
        genotype, canonical = space.decode(genes), space.canonical(genes)
        assert space.decode(canonical) == genotype
        network = genotype.size, *genotype.blocks(backbone).items()
        assert spellings.setdefault(network, canonical) == canonical
        content = json.loads(json.dumps(genotype.to_json()))
        assert PretrainedGenotype.from_json(content, backbone) == genotype
        cost = cost_of(backbone, genotype, CLASSES)
        assert least.params <= cost.params and least.macs <= cost.macs


def test_simple_rules_run_down_from_the_whole_backbone(space):
    for family in space.simple_rules(1).values():
        costs = [cost_of(space.backbone, space.decode(genes), CLASSES).macs for genes in family]
        assert family[0] == space.whole
        assert costs == sorted(costs, reverse=True) and costs[-1] < costs[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.pop("size"), "genotype.size: Field required"),
        (lambda c: c.update(size=[8, 10**6]), "genotype.size must be from"),
        (lambda c: c.update(cuts=[]), "has 0 blocks"),
        (lambda c: c["cuts"][2].update(width=0), "cuts.2.width must be one of"),
        (lambda c: c["cuts"][2].update(gate=True), "cuts.2.gate must be one of"),
        (lambda c: c["cuts"][2].update(kernel="wide"), "cuts.2.kernel"),
    ],
)
def test_a_bad_genotype_is_named(mobilenet, change, message):
    content = mobilenet.layout.genes.decode(mobilenet.layout.genes.whole).to_json()
    change(content)
    with pytest.raises(InputError, match=message):
        PretrainedGenotype.from_json(content, mobilenet.backbone)


def test_a_search_starts_from_the_deepest_children_that_fit(mobilenet):
    space = mobilenet.layout.genes

    def fits(genotype):
        return cost_of(space.backbone, genotype, CLASSES).macs < 4e6

    starts = space.deepest_within(fits)
    assert all(fits(space.decode(genes)) and genes == space.canonical(genes) for genes in starts)
    plain = [genes for genes in starts if genes == space.even(*genes[:2])]
    assert len({genes[1] for genes in plain}) > 2
    for size, end, *_ in plain:
        assert end == space.whole[1] or not fits(space.decode(space.even(size, end + 1)))
    assert space.deepest_within(lambda genotype: False) == []


def test_sizes_follow_the_images_proportions():
    assert sizes_for(192, 256, [128]) == ((112, 144),)
    assert sizes_for(10, 1000, [64]) == ((48, 88),)


def work_of(model):
    """Each operation, with the shapes of the constants that it multiplies by."""
    shapes = {each.name: tuple(each.dims) for each in model.graph.initializer}
    return [
        (node.op_type, shapes.get(node.input[1]) if node.op_type in ("Conv", "Gemm") else None)
        for node in model.graph.node
        if node.op_type not in ("Identity", "Shape", "Concat")
    ]


def test_torch_exports_a_lean_graph(mobilenet):
    space = GeneMap(mobilenet.backbone, SIZES)
    images = pictures(16, 1)
    child = repaired(mobilenet, space.decode(space.even(1, 3)), images).eval()
    model = to_onnx(child, (1, *SIZES[1]))
    close(run(model, images[:3]), child(images[:3]))
    assert not {"BatchNormalization", "Resize", "Transpose"} & {
        node.op_type for node in model.graph.node
    }
    timed = Pretrained().timing_model(replace(child.layout, input_shape=(1, 9, 9)), child.genotype)
    assert run(timed, images[:3]).isfinite().all() and work_of(timed) == work_of(model)


def test_repair_brings_a_cut_child_nearer_to_the_backbone(mobilenet):
    space, images, unseen = (
        GeneMap(mobilenet.backbone, SIZES),
        pictures(64),
        pictures(64, seed=1),
    )
    whole = space.decode(space.even(1, 4))
    thin = space.decode(space.even(1, 4, 0.5, gates=False))
    thin = replace(thin, cuts=(*thin.cuts[:-1], whole.cuts[-1]))
    plain = mobilenet.extract(thin)
    update_bn([images], plain)
    target, before, after = (
        child.eval().features(unseen)
        for child in (repaired(mobilenet, whole, images), plain, repaired(mobilenet, thin, images))
    )
    assert F.mse_loss(after, target) < 0.9 * F.mse_loss(before, target)


def test_frozen_blocks_stay_as_they_are_until_recalibrated(mobilenet):
    space = GeneMap(mobilenet.backbone, SIZES)
    child = repaired(mobilenet, space.decode(space.whole), pictures())
    child.freeze()
    before = {name: value.clone() for name, value in child.state_dict().items()}
    child.train()(pictures(seed=1)).square().sum().backward()
    torch.optim.SGD(child.parameters(), 0.1).step()
    changed = {name for name, value in child.state_dict().items() if not value.equal(before[name])}
    assert {name.split(".")[1] for name in changed} == {*map(str, range(4, 13)), "weight", "bias"}
    assert "blocks.4.convs.0.weight" in changed and "blocks.4.convs.1.weight" not in changed
    update_bn([pictures()], child)
    stem = "blocks.0.convs.0.norm.running_var"
    assert_close(child.state_dict()[stem], before[stem])


def test_the_order_of_channels_is_that_of_plain_forward_selection():
    generator = generator_for(0, "rows")
    rows = torch.randn(200, 12, generator=generator) @ torch.randn(12, 12, generator=generator)
    covariance = rows.T @ rows / 200
    cross, ridged = covariance @ torch.randn(12, 4, generator=generator), with_ridge(covariance)

    def explained(kept):
        return (cross[kept] * torch.linalg.solve(ridged[kept][:, kept], cross[kept])).sum()

    order = []
    while rest := [each for each in range(12) if each not in order]:
        order.append(max(rest, key=lambda each: explained([*order, each])))
    assert _greedy_order(covariance, cross).tolist() == order


def test_a_heads_loss_is_not_fooled_by_memorising():
    labels, noise = torch.arange(60) % 3, torch.randn(60, 200, generator=generator_for(0, "noise"))
    assert fit_head(noise, labels, 3).loss > 1
    features = torch.cat([noise[:, :5], 3 * F.one_hot(labels) + 7, torch.zeros(60, 1)], 1)
    head = fit_head(features, labels, 3)
    assert head.loss < 0.01 and F.cross_entropy(F.linear(features, *head[:2]), labels) < 0.01


@pytest.mark.parametrize(
    "name",
    [
        "vit_tiny_patch16_224",
        "resnext50_32x4d",
        "resnet18d",
        "lcnet_050",
        "mobilenetv4_hybrid_medium",
        "x\x1b",
    ],
)
def test_another_family_is_refused_with_the_list(name):
    with pytest.raises(InputError) as caught:
        load_backbone(name)
    assert FAMILIES in str(caught.value) and str(caught.value).isprintable()


@pytest.mark.parametrize("damage", ["config.json", "model.safetensors"])
def test_weights_that_cannot_be_had_name_both_ways_out(tmp_path, damage, save_tiny):
    save_tiny("mobilenetv3_small_050", tmp_path)
    (tmp_path / damage).write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"^[^\n]*space\.backbone=[^\n]*space=enas[^\n]*$"):
        load_backbone(str(tmp_path))


def test_no_network_is_found_out_before_the_download_and_its_retries(monkeypatch, tmp_path):
    def unreachable(url):
        raise ConnectionError("no route\nto host")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", unreachable)
    with pytest.raises(InputError, match=r"\(no route\); set space\.backbone=.*space=enas"):
        load_backbone(REAL)


def test_a_channel_that_was_silent_is_not_amplified_when_it_fires():
    network = timm.create_model("mobilenetv3_small_050")
    network.bn1.running_var.fill_(4)
    norm = blank(describe(network, "")[0]).blocks[0].convs[0].norm
    # Ten times a typical channel's gain of 1/2. timm's epsilon would give 316.
    assert norm.eps**-0.5 == pytest.approx(5)


def test_two_bare_convolutions_keep_their_skips():
    network = timm.create_model("efficientnetv2_rw_t")
    assert [block.residual for block in describe(network, "")[0].blocks[1:3]] == [True, True]


def test_a_child_is_built_without_timm():
    code = "import sys, evo_nas.spaces.pretrained.space; sys.exit('timm' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
