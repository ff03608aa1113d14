"""Each private part of a library that the project uses, and why. pyproject.toml bounds them."""

import importlib.util
import inspect
import pickle
import pickletools
from unittest import mock

import numba
import numpy as np
import pytest
import torch

from fewshot_uq import compiled
from fewshot_uq.data import safe_loading, splits


def test_numbas_code_generation_helpers():
    """Numba has no public way to SIMD vectors, or to index an array in an intrinsic."""
    from numba.core import cgutils

    names = "alloca_once alloca_once_value for_range for_range_slice get_item_pointer unpack_tuple"
    assert set(f"{names} get_or_insert_function voidptr_t".split()) <= set(dir(cgutils))


def test_numba_can_leave_out_the_wrapper_for_python():
    """Without it, a function can take vectors, and compiles sooner."""
    inner = compiled.loop(lambda x: x + 1)
    assert numba.njit(lambda x: inner(x))(1) == 2
    assert "cpython" not in inner.inspect_llvm(inner.signatures[0])


def test_numba_can_leave_out_reference_counts():
    """Counting the references to a record's dozen arrays took a tenth of a fit."""
    first = compiled.loop(lambda x: x[1:][0])
    assert numba.njit(lambda x: first(x))(np.arange(3)) == 1
    assert "NRT_incref" not in first.inspect_llvm(first.signatures[0])


def test_an_inner_function_gets_machine_code_only_inside_its_caller():
    """Numba has no public way to put off optimising, which took half the time of compiling."""
    inner = compiled.loop(lambda x: x + 1)
    assert numba.njit(lambda x: inner(x))(1) == 2
    (result,) = inner.overloads.values()
    assert not result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
    assert hasattr(numba.core.codegen.JITCodeLibrary, "_optimize_final_module")


def test_numba_names_its_cache_after_the_function(tmp_path, monkeypatch):
    """That name is the only way to retire the cache when a callee's file changes."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def doubled(x):
        return 2 * x

    assert compiled.entry(doubled)(2) == 4
    (index,) = tmp_path.rglob("*.nbi")
    assert doubled.__qualname__.rpartition("_")[2] in index.name


def test_torchs_dispatch_mode_sees_the_backward_pass():
    """make_fx and torch.export do too, but import the compiler and take seconds."""
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = []

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

    with Recording():
        torch.ones((), requires_grad=True).sin().backward()
    assert "aten.cos.default" in seen


def test_rays_api_server_and_address_can_be_set(need):
    """No public option keeps a private cluster from asking the cloud where it runs."""
    need(importlib.util.find_spec("ray"), "needs ray")
    import ray
    from ray._private.node import Node

    assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes)
    assert "self._webui_url" in inspect.getsource(Node.start_api_server)
    assert '"_node_ip_address"' in inspect.getsource(ray.init)


def test_timm_hands_a_models_converter_to_its_loader():
    """No public function gives it, and the loader would not say which tensors it dropped."""
    import timm

    with mock.patch("timm.models._builder.load_pretrained") as loader:
        timm.create_model("test_vit", pretrained=True)
    expected = timm.models.vision_transformer.checkpoint_filter_fn
    assert loader.call_args.kwargs["filter_fn"] is expected


@pytest.mark.parametrize("protocol", [2, 5])
def test_the_functions_that_numpys_pickles_name(tmp_path, protocol):
    """An allow-list must spell them, and they are in the private `numpy._core`."""
    values = [np.arange(3.0), np.float32(2)]
    (tmp_path / "a.pkl").write_bytes(content := pickle.dumps(values, protocol))
    assert any("numpy._core." in str(word) for _, word, _ in pickletools.genops(content))
    np.testing.assert_equal(safe_loading.load_pickle(tmp_path / "a.pkl"), values)


def test_the_functions_that_torchs_pickles_name(tmp_path):
    """Likewise in `torch._utils` and `torch.storage`."""
    marked = torch.nn.Parameter(torch.ones(2))
    marked.note = "has state"
    values = [torch.ones(2), torch.nn.Parameter(torch.ones(2)), marked]
    (tmp_path / "a.pkl").write_bytes(content := pickle.dumps(values))
    names = "_rebuild_tensor_v2 _rebuild_parameter _rebuild_parameter_with_state _load_from_bytes"
    assert set(names.split()) <= {word for _, word, _ in pickletools.genops(content)}
    assert [x.tolist() for x in safe_loading.load_pickle(tmp_path / "a.pkl")] == [[1, 1]] * 3


def test_where_a_pickled_module_keeps_its_tensors(tmp_path):
    """They are read from `_parameters`, `_buffers` and `_modules`, so that no code runs."""
    torch.save(model := torch.nn.Sequential(torch.nn.BatchNorm1d(2)), tmp_path / "a.pth")
    found = safe_loading.load_torch(tmp_path / "a.pth", skips_unknown=True)
    assert list(found["0"]) == list(model[0].state_dict())


def test_timms_lists_of_classes():
    """Its public ImageNetInfo reads the same files, but importing timm takes seconds."""
    from timm.data import ImageNetInfo

    assert splits.synsets("imagenet") == set(ImageNetInfo("imagenet-1k").label_names())
    assert len(splits.synsets("mini_imagenet")) == 100
    assert splits.readable_name("n01532829") == "house finch"
