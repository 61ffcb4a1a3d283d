import pytest
import yaml
from workflow_support import HOME

from trapvine import TrapvineError
from trapvine.config.files import check_config_file
from trapvine.config.reference import reference
from trapvine.config.validation import load_study, over_defaults
from trapvine.workflow.matrix import Matrix


def load(text):
    return load_study(over_defaults(HOME / "config.yaml", yaml.safe_load(text)))


def test_numbers_read_as_people_write_them():
    study = load(
        "{tmm: {eps: [4/255, 0.1, 1e-2, 0.1], images: 1e3,"
        " options: {pgd: {step_share: 1/4, steps: 1e2}}}}"
    )
    assert study.budgets("digits") == [4 / 255, 0.1, 0.01]
    assert study.tmm.images == 1000
    assert study.attack("pgd").options == {"steps": 100, "step_share": 0.25}


def test_a_built_in_cost_follows_the_options_and_a_users_own_is_declared():
    own = "{a: {code: 'json:loads', passes: 7, options: {seed: 12345, shift: 0.5}}}"
    options = "{cw: {searches: 1}, lid: {attack: fgsm}, a: {seed: 99999, shift: -1}}"
    study = load(f"tmm: {{own_attacks: {own}, options: {options}}}")
    assert (study.attack("cw").passes, study.detector("lid").passes) == (300, 3 * 500 + 100)
    assert (study.attack("a").passes, study.attack("a").options) == (
        7,
        {"seed": 99999, "shift": -1},
    )


def test_each_data_set_gets_its_own_defaults_and_changes():
    study = load(
        "{tmm: {models: {tmm: {trap: {size: 3}, per_dataset: {svhn: {trap: {share: 0.2}}}}}}}"
    )
    assert (study.budgets("digits"), study.budgets("svhn")) == ([0.2], [4 / 255])
    svhn, cifar = study.recipe("tmm", "svhn"), study.recipe("tmm", "cifar10")
    assert (svhn.trap.size, svhn.trap.share, svhn.flip) == (3, 0.2, False)
    assert (cifar.trap.size, cifar.trap.share, cifar.flip) == (3, 0.4, True)


@pytest.mark.parametrize(
    ("text", "key", "fix"),
    [
        ("sed: 1", "sed", "Did you mean seed?"),
        ("tmm: {atacks: [pgd]}", "tmm.atacks", "Did you mean attacks?"),
        (
            "tmm: {models: {tmm: {trap: {sise: 3}}}}",
            "tmm.models.tmm.trap.sise",
            "Did you mean size?",
        ),
        (
            "tmm: {models: {tmm: {per_dataset: {digits: {epoch: 1}}}}}",
            "tmm.models.tmm.per_dataset.digits.epoch",
            "epochs?",
        ),
        ("tmm: {attacks: [pdg]}", "tmm.attacks", "Did you mean pgd?"),
        ("tmm: {attacks: pgd}", "tmm.attacks", "[pgd]"),
        ("tmm: {eps: [4]}", "tmm.eps", "4/255"),
        ("tmm: {eps: [4/0]}", "tmm.eps", "4/255"),
        ("tmm: {fpr: 5%}", "tmm.fpr", "0.05"),
        ("tmm: {images: 2.5}", "tmm.images", "integer"),
        ("tmm: {images: true}", "tmm.images", "number"),
        ("tmm: {modes: [targeted]}", "tmm.modes", "drop margin"),
        ("tmm: {options: {pgd: {step: 3}}}", "tmm.options.pgd.step", "Did you mean steps?"),
        ("tmm: {options: {pgd: {steps: -3}}}", "tmm.options.pgd.steps", "or equal to 1"),
        ("tmm: {options: {pgd: {steps: 2.5}}}", "tmm.options.pgd.steps", "integer"),
        ("tmm: {options: {lid: {eps: 4}}}", "tmm.options.lid.eps", "4/255"),
        (
            "tmm: {options: {low-frequency: {berth: 3}}}",
            "tmm.options.low-frequency.berth",
            "Remove",
        ),
        (
            "tmm: {own_attacks: {a: {code: 'json:loads', rough: true}}}",
            "tmm.own_attacks.a.rough",
            "low_precision",
        ),
        (
            "tmm: {own_attacks: {a: {code: 'json:loads', options: {b: 1}}}, options: {a: {b: x}}}",
            "tmm.options.a.b",
            "number",
        ),
        ("tmm: {models: {tmm: {architecture: wrn-20-8}}}", "tmm.models.tmm.architecture", "22"),
        (
            "tmm: {models: {tmm: {architecture: 'nowhere:net'}}}",
            "tmm.models.tmm.architecture",
            "nowhere.py",
        ),
        ("tmm:", "tmm", "keys and values"),
        ("vcae: {datasets: [cifar]}", "vcae.datasets", "Did you mean cifar10?"),
        ("vcae: {autoencoder: {latent: 12}}", "vcae", "quasi-Monte Carlo"),
        ("datasets: {mine: {}}", "datasets.mine.path", "needs a path"),
        ("datasets: {my set: {path: .}}", "datasets.my set", "letters, digits"),
        ("audit: {run: [x], cases: {x: {autoencoder: m}}}", "audit.cases.x", "needs trusted"),
        ("audit: {run: [x], cases: {x: {trusted: digits}}}", "audit.cases.x", "either suspect"),
        (
            "tmm: {options: {tmm-o: {probe_opacity: 5}}}",
            "tmm.options.tmm-o.probe_opacity",
            "or equal to 1",
        ),
        (
            "tmm: {options: {tmm-o: {probe_opacity: -1}}}",
            "tmm.options.tmm-o.probe_opacity",
            "or equal to 0",
        ),
        ("tmm: {options: {lid: {attack: fgms}}}", "tmm.options.lid.attack", "Did you mean fgsm?"),
        ("tmm: {train: [clean]}", "tmm.detectors", "tmm-o needs a trap model"),
        ("tmm: {train: [tmm], attacks: [transfer]}", "tmm.attacks", "second model"),
        ("tmm: {models: {tmm: {trapdoor: {}}}}", "tmm.models.tmm", "either trap or trapdoor"),
        ("tmm: {attacks: [equation2], detectors: [tmm-o, lid]}", "tmm.attacks", "the clean model"),
        ("tmm: {attacks: [selective], detectors: []}", "tmm.detectors", "needs a detector"),
        ("tmm: {only_on: {tmm-o: [clean]}}", "tmm.only_on.tmm-o", "that it suits"),
    ],
)
def test_a_fault_gets_one_line_with_its_key_and_fix(text, key, fix):
    with pytest.raises(TrapvineError) as raised:
        load(text)
    message = str(raised.value)
    assert message.startswith(f"Configuration error in {key}: ")
    assert fix in message
    assert "\n" not in message


def test_a_users_setting_beats_the_built_in_data_sets_own():
    study = load("tmm: {models: {tmm: {epochs: 3}}}")
    assert (study.recipe("tmm", "digits").epochs, study.recipe("tmm", "digits").width) == (3, 16)
    assert study.recipe("tmm", "svhn").width == 32


@pytest.mark.parametrize(
    ("detectors", "trained"),
    [("[lid]", ["clean"]), ("[trapdoor, lid, tmm-l, tmm-o]", ["clean", "trapdoor", "tmm"])],
)
def test_detectors_bring_the_models_that_they_need(detectors, trained):
    assert load(f"tmm: {{detectors: {detectors}}}").trained == trained


@pytest.mark.parametrize(
    ("changes", "faintest"),
    [
        ("{}", 0.01),
        ("{architecture: wrn-10-1}", 0.2),
        ("{architecture: wrn-10-1, trap: {opacity: [0.03, 1]}}", 0.03),
    ],
)
def test_only_the_whitening_network_gets_the_faintest_trap_unasked(changes, faintest):
    study = load(f"tmm: {{models: {{tmm: {changes}}}}}")
    assert study.recipe("tmm", "svhn").trap.opacity[0] == faintest


def test_a_repeated_key_is_refused(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "vcae: {seeds: [1]}\ntmm:\n  seeds: [1]\n  fpr: 0.1\n  seeds: []"
    )
    with pytest.raises(TrapvineError, match=r"in seeds: .* on lines 3 and 5"):
        check_config_file(tmp_path / "a.yaml")


def test_an_attack_without_eps_runs_once_and_an_adaptive_one_for_each_detector():
    own = "{loose: {code: 'json:loads', bounded: false, modes: [untargeted]}}"
    matrix = Matrix(load(f"tmm: {{own_attacks: {own}, attacks: [loose, margin], eps: [0.1, 0.2]}}"))
    clean, _, tmm = (list(cells) for cells in matrix.cells.values())
    assert clean[1:] == [f"margin/untargeted-eps{eps}-vs-none" for eps in (0.1, 0.2)]
    assert (matrix.subjects[0], "none") in matrix.sweeps
    assert tmm[1:] == [
        f"margin/untargeted-eps{eps}-vs-{name}"
        for eps in (0.1, 0.2)
        for name in ("tmm-o", "tmm-l", "tmm-la")
    ]


@pytest.mark.parametrize("preset", sorted(HOME.glob("presets/*.yaml")), ids=lambda path: path.stem)
def test_each_preset_is_valid_and_has_its_own_folder(preset):
    # tmm.yaml is laid over a user's study, and so keeps that study's folder.
    assert load(preset.read_text()).name == (None if preset.stem == "tmm" else preset.stem)


def test_the_reference_page_is_current():
    assert (HOME / "docs/configuration.md").read_text() == reference()


def test_a_detector_and_a_count_of_images_can_be_given_to_one_recipe():
    text = "tmm: {detectors: [lid, tmm-o], only_on: {lid: [tmm]}, model_images: {tmm: 3000}}"
    matrix = Matrix(load(text))
    assert list(matrix.detectors.values()) == [["none"], ["lid", "tmm-o"]]
    assert matrix.shards == {"clean": [range(128)], "tmm": [range(2048), range(2048, 3000)]}
