"""Stand-ins for CK: kernel names, and a ninja project whose executables follow the tile engine's contract."""

import json
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path


def name(
    tile="64x64x64",
    pads="FFF",
    variant="fp16_rcr",
    pipeline="compv3",
    epilogue="cshuffle",
    op="gemm_universal",
    suffix="",
):
    flags = "_".join("True" if letter == "T" else "False" for letter in pads)
    return f"{op}_{variant}_{pipeline}_{epilogue}_intrawave_{flags}_False_{tile}_2x2x1_32x32x16{suffix}"


def block(kernel, m, n, k, time_us, split_k=1):
    """What an fp16 rcr executable prints, rounded as it rounds."""
    return f"""{{
 "name": "{kernel}",
 "problem": {{
   "split_k":{split_k},
   "m":{m},
   "n":{n},
   "k":{k},
   "dtype_a":"fp16",
   "layout_a":"RowMajor",
   "layout_b":"ColumnMajor",
   "layout_c":"RowMajor"
}},
 "perf_result": {{
   "latency(ms)": {time_us / 1e3:.2f},
   "tflops(TFlops)": {2 * m * n * k / time_us / 1e6:.2f},
   "bandwidth(GB/s)": {2 * (m * k + n * k + m * n) / time_us / 1e3:.2f}
}}
}}
"""


def simulated_us(tile_m, m):
    """Short tiles win at small m and tall ones at large m. The executables compute the same."""
    return 2 + -(-m // tile_m) * (1 + tile_m / 128)


_EXECUTABLE = r"""#!/bin/sh
echo "$NAME $*" >> launches.txt
for flag; do
    case $flag in
    -m=*) m=${flag#*=};; -n=*) n=${flag#*=};; -k=*) k=${flag#*=};; -verify=*) verify=${flag#*=};;
    -warmup=*|-repeat=*|-split_k=*) ;;
    -json_output=*) [ $KIND = old ] && { echo "no such arg:json_output"; exit 1; }; json=${flag#*=};;
    *) key=${flag%=*}; echo "no such arg:${key#-}"; exit 1;;
    esac
done
[ $KIND = flaky ] && [ $(($(grep -c $NAME launches.txt) % 4)) = 0 ] && KIND=wrong
case $KIND in
unsupported) echo "Benchmark failed: Wrong! Arguments not supported! Skipping gemm!" >&2; exit 0;;
throws) echo "Benchmark failed: HIP Function Failed: illegal memory access" >&2; exit 0;;
no_gpu) echo "Benchmark failed: no ROCm-capable device is detected" >&2; exit 0;;
segfault) kill -SEGV $$;;
silent) exit 0;;
hangs) trap '' TERM; setsid sleep 600 & echo $! > child.pid; wait;;
wrong) if [ "$verify" != 0 ]; then
    echo "Verification failed, skip kernel: $NAME"; echo "Benchmark failed: Empty instances" >&2; exit 0
fi;;
esac
[ "$verify" != 0 ] && printf 'Relative error threshold: 0.001\nThe verification result is:correct\n'
[ $KIND = chatty ] && echo "Launching kernel with args: grid: {16, 1, 1}, blocks: {256, 1, 1}"
exec awk -v m=$m -v n=$n -v k=$k -v tile=$TILE_M -v name=$NAME -v json=$json 'BEGIN {
    us = 2 + int((m + tile - 1) / tile) * (1 + tile / 128)
    tflops = 2 * m * n * k / us / 1e6
    if (json != "true") { printf "avg_time: %.2f ms\ntflops: %.3f\n", us / 1e3, tflops; exit }
    printf "{\n \"name\": \"%s\",\n \"problem\": {\n  \"m\":%d,\n  \"n\":%d,\n  \"k\":%d\n},\n", name, m, n, k
    printf " \"perf_result\": {\n  \"latency(ms)\": %.2f,\n  \"tflops(TFlops)\": %.2f,\n", us / 1e3, tflops
    printf "  \"bandwidth(GB/s)\": %.2f\n}\n}\n", 2 * (m * k + n * k + m * n) / us / 1e3
}'
"""
_RULES = """
rule compile
  command = cp $in $out && chmod +x $out
rule broken
  command = echo "$in:3:1: error: static assertion failed" && exit 1
rule verbose
  command = seq -f "In file included from header %g" 500 && echo "gemm.hpp:7: error: no member" && exit 1
rule endless
  command = sleep 600 & echo $$! > compiler.pid; wait; touch $out
"""


def build_tree(folder: Path, kinds: dict[str, str], older_layout=False) -> Path:
    """`kinds` says how each kernel misbehaves, if it is not "ok"."""
    listing = "gemm/fp16/rcr/gemm" if older_layout else "gemm/gemm_universal/fp16/rcr/gemm_universal"
    path = folder / f"tile_engine/ops/{listing}_kernel_list.txt"
    path.parent.mkdir(parents=True)
    path.write_text("".join(f"{kernel}|tile|traits\n" for kernel in kinds))
    lines = [_RULES]
    for kernel, kind in kinds.items():
        tile_m = kernel.split("_")[-3].partition("x")[0]
        settings = f"#!/bin/sh\nNAME={kernel} KIND={kind} TILE_M={tile_m}\n"
        (folder / f"{kernel}.cpp").write_text(_EXECUTABLE.replace("#!/bin/sh\n", settings))
        rule = kind if kind in ("broken", "verbose", "endless") else "compile"
        if kind != "no_target":
            lines.append(f"build bin/benchmark_{kernel}: {rule} {kernel}.cpp")
            lines.append(f"build benchmark_{kernel}: phony bin/benchmark_{kernel}")
    (folder / "build.ninja").write_text("\n".join(lines) + "\n")
    return folder


def instance_fields(
    tile=(128, 128, 64), specialization="Default", vector=8, layout="RCR", version=3, **changed
):
    """The fields of a classic instance, in CK's order."""
    a, b, c = ("Row" if letter == "R" else "Col" for letter in layout)

    def transfer(t, side):
        stems = {f"thread_cluster_lengths_{t}k0_{side}_{t}k1": (8, 32, 1)}
        stems |= {
            "thread_cluster_arrange_order": (1, 0, 2),
            "src_access_order": (1, 0, 2),
            "src_vector_dim": 2,
        }
        stems |= {"src_scalar_per_vector": vector, f"dst_scalar_per_vector_{t}k1": 8}
        return {f"{t}_block_transfer_{stem}": v for stem, v in stems.items()} | {
            f"{t}_block_lds_extra_{side}": 0
        }

    return {
        **{"a_layout": a, "b_layout": b, "ds_layouts": (), "c_layout": c},
        **{"a_element_dtype": "F16", "b_element_dtype": "F16", "ds_element_dtypes": ()},
        **{"c_element_dtype": "F16", "acc_dtype": "F32", "c_shuffle_dtype": "F16"},
        **{f"{tensor}_elementwise_op": "PassThrough" for tensor in "abc"},
        "gemm_specialization": f"GemmSpecialization::{specialization}",
        "block_size": 256,
        **dict(zip(("m_per_block", "n_per_block", "k_per_block"), tile, strict=True)),
        **{"a_k1": 8, "b_k1": 8, "m_per_xdl": 32, "n_per_xdl": 32, "m_xdl_per_wave": 2, "n_xdl_per_wave": 2},
        **transfer("a", "m"),
        **transfer("b", "n"),
        **{"c_shuffle_m_xdl_per_wave_per_shuffle": 1, "c_shuffle_n_xdl_per_wave_per_shuffle": 1},
        "c_shuffle_block_transfer_cluster_lengths_m_block_m_per_block_n_block_n_per_block": (1, 32, 1, 8),
        "c_shuffle_block_transfer_scalar_per_vector_n_per_block": (vector,),
        "block_gemm_pipeline_scheduler": "BlockGemmPipelineScheduler::Intrawave",
        "block_gemm_pipeline_version": f"BlockGemmPipelineVersion::v{version}",
        **{"a_compute_dtype": None, "b_compute_dtype": None},
        **changed,
    }


class Instance:
    """Behaves as ck4inductor's CKGemmOperation does."""

    def __init__(self, *arguments, **changed):
        vars(self).update(instance_fields(*arguments, **changed))

    def name(self):
        def text(value):
            return "x".join(map(str, value)) if isinstance(value, tuple) else str(value).replace(":", "")

        tokens = (f"K{field.replace('_', '')}V{text(value)}" for field, value in vars(self).items())
        return "ck_devicegemm_multid_xdl_shuffle_v3_" + "_".join(tokens)


def build_runtime_double(folder: Path) -> Path:
    """A libamdhip64 for CK's own programs, to be preloaded."""
    headers = Path(find_spec("triton").origin).parent / "backends/amd/include"
    source, library = Path(__file__).with_name("hip_runtime_double.c"), folder / "libamdhip64.so.6"
    flags = ["-O2", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{headers}", f"-Wl,-soname,{library.name}"]
    subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
    return library


def checkout(folder: Path, faults=()) -> Path:
    """The dispatcher's double. `faults` says how each kernel misbehaves, by a part of its name."""
    shutil.copytree(Path(__file__).with_name("ck_checkout"), folder, dirs_exist_ok=True)
    (folder / "faults.json").write_text(json.dumps(dict(faults)))
    (folder / "dispatcher/build").mkdir(exist_ok=True)
    (folder / "dispatcher/build/libck_tile_dispatcher.a").touch()
    return folder


def logged(folder: Path, log: str) -> list[list[str]]:
    """The double's builds or launches. A launch has its kernel, its GPU and its repeat count."""
    path = folder / f"{log}.txt"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []
