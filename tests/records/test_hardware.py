import tomllib
from importlib.resources import files

import pytest

from pipeline.records.hardware import Hardware, lookup, same_gpu
from pipeline.records.observation import Environment

LISTED = [
    (name, architecture, row)
    for architectures in tomllib.loads(
        files("pipeline.records").joinpath("hardware.toml").read_text()
    ).values()
    for architecture, rows in architectures.items()
    for name, row in rows.items()
]


@pytest.mark.parametrize(
    ("name", "product", "form_factor", "architecture"),
    [
        ("NVIDIA H100 80GB HBM3", "NVIDIA H100", "80GB HBM3", "sm_90"),
        ("NVIDIA H100 PCIe", "NVIDIA H100", "PCIe", "sm_90"),
        ("NVIDIA A100-SXM4-80GB", "NVIDIA A100", "SXM4-80GB", "sm_80"),
        ("NVIDIA A100-SXM4-40GB", "NVIDIA A100", "SXM4-40GB", "sm_80"),
        ("Tesla T4", "NVIDIA T4", None, "sm_75"),
        ("NVIDIA B200", "NVIDIA B200", None, "sm_100"),
        *(
            (f"NVIDIA {model}", f"NVIDIA {model}", None, "sm_86")
            for model in ("A10", "A10G", "GeForce RTX 3090")
        ),
        *(
            (f"NVIDIA {model}", f"NVIDIA {model}", None, "sm_89")
            for model in ("L4", "L40S", "GeForce RTX 4090")
        ),
        ("Tesla V100-SXM2-32GB", "NVIDIA V100", "SXM2-32GB", "sm_70"),
        ("GeForce MX150", "NVIDIA GeForce MX150", None, "sm_61"),
        (" rtx4090 ", "NVIDIA GeForce RTX 4090", None, "sm_89"),
    ],
)
def test_the_hashed_fields_of_a_gpu_stay_as_published(name, product, form_factor, architecture):
    gpu = lookup(name)
    assert (gpu.vendor, gpu.known) == ("nvidia", True)
    assert (gpu.product, gpu.form_factor, gpu.architecture) == (product, form_factor, architecture)


def test_figures_are_in_bytes_and_absent_where_unknown():
    assert (lookup("Quadro GV100").memory_bandwidth, lookup("Quadro GV100").l2_bytes) == (
        870_400_000_000,
        6_291_456,
    )
    assert lookup("MTT S4000") == Hardware(
        "moore_threads", "MTT S4000", None, "mp_22", True, 768 * 10**9, None
    )
    assert (lookup("AMD Instinct MI300X").vendor, lookup("MI300X").architecture) == ("amd", "gfx942")


@pytest.mark.parametrize(
    ("name", "vendor"),
    [
        ("NVIDIA Z900", "nvidia"),
        ("Tesla K80", "nvidia"),
        ("NVIDIA Z900 MIG 1g.5gb", "nvidia"),
        ("NVIDIA L4 MIG 1g.6gb", "nvidia"),
        ("NVIDIA A30 MIG 7g.24gb", "nvidia"),
        ("NVIDIA A30 MIG 0g.0gb", "nvidia"),
        ("AMD A30 MIG 1g.6gb", "amd"),
        ("AMD Radeon RX 7900 XTX", "amd"),
        ("AMD A10", "amd"),
        ("Intel(R) Arc(TM) A770", "intel"),
        ("Abacus 9", "unknown"),
        ("", "unknown"),
    ],
)
def test_a_name_that_the_table_lacks_is_kept(name, vendor):
    assert lookup(name) == Hardware(vendor, name, None, "unknown", known=False)


def test_no_row_of_the_table_hides_another_or_has_a_stray_field():
    assert len({lookup(name) for name, _, _ in LISTED}) == len(LISTED)
    for name, architecture, row in LISTED:
        assert lookup(name).architecture == architecture
        assert row.keys() <= {"product", "form_factor", "bandwidth_gb_s", "l2_mib", "mig"}


@pytest.mark.parametrize("product", ["P100", "V100", "A100", "A800", "H100", "H800", "H200", "GH200"])
def test_a_bare_product_name_has_the_highest_bandwidth_of_its_variants(product):
    variants = [gpu for name, _, _ in LISTED if (gpu := lookup(name)).product == f"NVIDIA {product}"]
    assert lookup(product).memory_bandwidth == max(gpu.memory_bandwidth for gpu in variants)


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("RTX 4090", "NVIDIA GeForce RTX 4090", True),
        ("nvidia h100 pcie", "H100_PCIe", True),
        ("Tesla T4", "NVIDIA T4", True),
        ("A100 SXM4 80GB", "NVIDIA A100-SXM4-80GB", True),
        ("NVIDIA Z900", "z900", True),
        ("NVIDIA H100 PCIe", "NVIDIA H100 80GB HBM3", False),
        ("NVIDIA H100", "NVIDIA H100 80GB HBM3", False),
        ("NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB", False),
        ("RTX 3090", "RTX 3090 Ti", False),
        ("RTX 4090", "RTX 4090 Laptop GPU", False),
        ("NVIDIA A10", "NVIDIA A10G", False),
        ("Quadro RTX 6000", "RTX 6000", False),
        ("AMD A10", "A10", False),
        ("NVIDIA H200 MIG 1g.18gb", "h200-mig-1g.18gb", True),
        ("NVIDIA H200 MIG 1g.18gb", "NVIDIA H200 MIG 1g.35gb", False),
        ("NVIDIA H200 MIG 7g.141gb", "NVIDIA H200", False),
    ],
)
def test_spellings_are_the_same_gpu_and_variants_are_not(a, b, same):
    assert same_gpu(a, b) is same_gpu(b, a) is same


def test_every_listed_gpu_has_a_bandwidth():
    assert [name for name, _, _ in LISTED if not lookup(name).memory_bandwidth] == []


@pytest.mark.parametrize(
    ("name", "gb_s", "mib"),
    [
        ("AMD Instinct MI300X", 5325, 256),
        ("AMD Instinct MI355X", 8000, 256),
        ("NVIDIA H100 NVL", 3938, 60),
        ("NVIDIA B300 SXM6 AC", 8000, 126.5),
        ("NVIDIA GB300", 8000, 129.25),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 419, 6.25),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb+me", 419, 6.25),
        ("NVIDIA H100 80GB HBM3 MIG 1g.20gb", 838, 12.5),
        ("NVIDIA H100 80GB HBM3 MIG 3g.40gb", 1676, 25),
        ("NVIDIA H100 80GB HBM3 MIG 1c.3g.40gb", 1676, 25),
        ("NVIDIA H100 80GB HBM3 MIG 7g.80gb", 3352, 50),
        ("NVIDIA H100 NVL MIG 3g.47gb", 1969, 30),
        ("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", 194.375, 5),
        ("NVIDIA A100 MIG 7g.80gb", 2039, 40),
        ("NVIDIA A30 MIG 2g.12gb", 466.5, 12),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition MIG 1g.24gb", 399.25, 32),
    ],
)
def test_bandwidth_and_cache_of_cards_and_mig_slices(name, gb_s, mib):
    assert (lookup(name).memory_bandwidth, lookup(name).l2_bytes) == (gb_s * 10**9, mib * 2**20)


@pytest.mark.parametrize(
    ("name", "vendor"), [("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "nvidia"), ("H200 MIG 1g.18gb", "unknown")]
)
def test_a_mig_slice_is_hashed_as_an_unlisted_gpu(name, vendor):
    described = Environment(name).resource.manifest["spec"]["hardware"]
    assert described == {"vendor": vendor, "product": name, "architecture": "unknown"}
    assert not lookup(name).known
