"""llama.cpp's `llama-server`, which serves a GGUF file on the CPU or on GPUs."""

import functools
import os
from collections.abc import Mapping, Sequence

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.models.engines import base, console_script, flags, gguf, sampling_rules
from owed_runner.models.engines.base import LOOPBACK, Engine, Invocation, Translator, option, plain_name, program
from owed_runner.models.engines.token_rules import CONTINUED_EVERYWHERE, TokenRules
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

_DEFAULT_SLOTS = 4
_ASSUMED_CONTEXT = 4096
"""A slot's context, if neither the section nor the model's file gives one."""
_WINDOWS = ("repeat_last_n", "dry_penalty_last_n")
_FILE = "{gguf}"
"""A placeholder for the model's file, which `_prepare` fills in on the node that runs the engine."""
_LAYERS = "--n-gpu-layers --gpu-layers -ngl"
_FLAGS = flags.Flags(
    owned={
        "--host --port --reuse-port --api-prefix --api-key --api-key-file --ssl-*": flags.ADDRESS,
        "--alias -a": flags.NAME,
        "--model -m --model-url -mu --docker-repo -dr --hf-repo -hf -hfr --hf-file -hff --models-*": flags.WEIGHTS,
        "--parallel -np": "it has a slot for each request at once. Set concurrency",
        "--ctx-size -c": "that is shared out between slots. Set context_length, which each request then gets",
    },
    affect_answers="""
    --lora --lora-* --control-vector --control-vector-* --override-kv --cache-type-k -ctk --cache-type-v -ctv
    --rope-* --yarn-* --chat-template --chat-template-* --jinja --reasoning -rea --reasoning-* --skip-chat-parsing
    --prefill-assistant --context-shift --keep --predict --n-predict -n --special -sp --reverse-prompt -r --seed -s
    --samplers --sampler-seq --sampling-seq --ignore-eos --temp --temperature --top-* --min-p --xtc-* --typical*
    --repeat-* --presence-penalty --frequency-penalty --dry-* --adaptive-* --dynatemp-* --mirostat* --logit-bias -l
    --grammar --grammar-file --json-schema -j --json-schema-file -jf""",
    harmless=f"""
    --threads -t --threads-batch -tb --threads-http --cpu-mask* -C -Cb --cpu-range* -Cr -Crb --cpu-strict* --prio*
    --poll* --numa --batch-size -b --ubatch-size -ub --cont-batching -cb -nocb --flash-attn -fa --warmup
    {_LAYERS} --device -dev --split-mode -sm --tensor-split -ts --main-gpu -mg --override-tensor -ot --cpu-moe -cmoe
    --n-cpu-moe -ncmoe --n-cpu-ffn -ncffn --moe-cache-mib --fit -fit --fit-* -fitt -fitc --op-offload --no-host --rpc
    --mlock --mmap --direct-io -dio -ndio --load-mode -lm --lazy-mode -lzm --repack -nr --check-tensors
    --kv-offload -kvo -nkvo --kv-unified -kvu -no-kvu --swa-full --defrag-thold -dt --cache-prompt --cache-ram -cram
    --cache-idle-slots --ctx-checkpoints -ctxcp --swa-checkpoints --checkpoint-* -cpent --slot-prompt-similarity -sps
    --slot-save-path --mmproj-offload --sleep-idle-seconds --timeout -to --offline
    --spec-draft-* --spec-ngram-* --spec-type --spec-default --model-draft -md --draft --draft-* --gpu-layers-draft
    --n-gpu-layers-draft -ngld --device-draft -devd --threads-draft -td --threads-batch-draft -tbd --ctx-size-draft -cd
    --cache-type-[kv]-draft -ctkd -ctvd --cpu-moe-draft --n-cpu-moe-draft --override-tensor-draft -otd
    --log-* --verbose -v --verbose-prompt --verbosity -lv --perf --metrics --slots --props --webui --ui --tags
    -Cd -Crd -Cbd -cmoed -ncmoed --lookup-cache-* -lcs -lcd --hf-token -hft --webui-config* --ui-config* --path""",
)
_OWN_KEYS: dict[str, sampling_rules.Rule] = {
    **dict.fromkeys(("typical_p", "top_n_sigma", "xtc_probability", "xtc_threshold"), sampling_rules.NUMBER),
    **dict.fromkeys(("dynatemp_range", "dynatemp_exponent", "mirostat_tau", "mirostat_eta"), sampling_rules.NUMBER),
    **dict.fromkeys(("dry_multiplier", "dry_base"), sampling_rules.NUMBER),
    **dict.fromkeys(("repeat_last_n", "dry_allowed_length", "dry_penalty_last_n"), sampling_rules.WHOLE),
    **dict.fromkeys(("mirostat", "min_keep", "top_logprobs", "thinking_budget_tokens"), sampling_rules.WHOLE),
    **dict.fromkeys(("samplers", "dry_sequence_breakers", "tools"), sampling_rules.LIST),
    **dict.fromkeys(("ignore_eos", "logprobs", "cache_prompt", "parallel_tool_calls"), sampling_rules.SWITCH),
    **dict.fromkeys(("response_format", "json_schema"), sampling_rules.TABLE),
    "tool_choice": sampling_rules.TEXT,
    # llama.cpp keeps 32 bits of a seed, and reads the largest value as no seed.
    "seed": ("a whole number below 4294967295", lambda seed: type(seed) is int and seed < 2**32 - 1),
}
# llama.cpp applies the temperature last by default, so top_p and min_p would filter a different distribution than in
# other engines. This order matches theirs.
_SAMPLERS = ("penalties", "dry", "top_n_sigma", "temperature", "top_k", "typ_p", "top_p", "min_p", "xtc")
_STATEFUL = sampling_rules.PENALTIES | {"repeat_penalty", "dry_multiplier", "mirostat"}
_TOKEN_RULES = TokenRules(
    continued=CONTINUED_EVERYWHERE
    | {"typical_p", "top_n_sigma", "xtc_probability", "xtc_threshold", "dynatemp_range", "dynatemp_exponent"}
    | {"min_keep", "ignore_eos", "cache_prompt"},
    only_cut=_STATEFUL
    | {"repetition_penalty", "repeat_last_n", "mirostat_tau", "mirostat_eta", "samplers"}
    | {"dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers"},
    unknown_flag=functools.partial(
        _FLAGS.first_unknown,
        """--lora --lora-* --control-vector --control-vector-* --override-kv --cache-type-k -ctk --cache-type-v -ctv
        --rope-* --yarn-* --chat-template --chat-template-* --jinja --reasoning -rea --prefill-assistant --ignore-eos
        --temp --temperature --top-* --min-p --xtc-* --typical* --dynatemp-* --logit-bias -l --seed -s""",
        {"--reasoning-format": flags.one_of("auto deepseek")},
    ),
    harmful_defaults=_STATEFUL,
)


def _invocation(section: ModelSection, weights: PinSection | None, gpus: int) -> Invocation:
    assert weights is not None
    file = str(gguf.locate(weights)) if weights.folder and os.path.exists(weights.folder) else _FILE
    name, slots = plain_name(section), section.concurrency or _DEFAULT_SLOTS
    command = [*program(section, "llama-server"), "--model", file, *LOOPBACK, "--alias", name, "--offline"]
    command += [
        "--parallel",
        str(slots),
        *option("--ctx-size", section.context_length and section.context_length * slots),
    ]
    if not gpus:
        command += ["--device", "none", "--n-gpu-layers", "0"]
    elif flags.values(section, _LAYERS) is None:
        command += ["--n-gpu-layers", "999"]
    return Invocation(command, name)


def _prepare(command: list[str], weights: PinSection | None) -> list[str]:
    """Find the model's file, and give each slot the model's whole context, which llama.cpp would otherwise divide."""
    assert weights is not None
    file = gguf.locate(weights)
    command = [str(file) if word == _FILE else word for word in command]
    if "--ctx-size" in command:
        return command
    with open(file, "rb") as data:
        header = gguf.read_header(data)
    slots = int(command[command.index("--parallel") + 1])
    return command + option("--ctx-size", header.context_length * slots if header and header.context_length else None)


def _check(section: ModelSection) -> None:
    _FLAGS.refuse_owned(section)
    if not section.gpus and flags.values(section, f"{_LAYERS} --device -dev") not in (None, ["0"], ["none"]):
        raise InputError("the model has no GPU to offload to, but its flags ask for one. Set gpus, or remove them.")


def _check_sampling(section: ModelSection, sampling: Mapping[str, Json]) -> None:
    sampling_rules.check(
        section, sampling, sampling_rules.COMMON | sampling_rules.PENALTIES | _OWN_KEYS.keys(), _OWN_KEYS
    )
    if "repeat_last_n" not in sampling and (
        used := sorted(key for key in sampling_rules.PENALTIES if sampling.get(key))
    ):
        raise InputError(
            f'sampling sets "{used[0]}", which llama.cpp applies to the latest tokens, the prompt\'s too, and other '
            "engines to the reply alone. Remove it, or set repeat_last_n to the number of tokens that it should cover."
        )


def _check_tools(section: ModelSection, _sampling: Mapping[str, Json]) -> None:
    if flags.values(section, "--no-jinja") is not None:
        raise InputError('llama.cpp refuses tools with "--no-jinja". Remove that flag.')


def _sampling(sampling: Mapping[str, Json]) -> Mapping[str, Json]:
    fields = sampling_rules.normalise(sampling)
    if "repetition_penalty" in fields:
        fields["repeat_penalty"] = fields.pop("repetition_penalty")
        fields.setdefault("repeat_last_n", -1)  # The whole context, and not the last 64 tokens.
    if "top_p" in fields or "min_p" in fields:
        fields.setdefault("samplers", list(_SAMPLERS))
    return fields


def _sampling_for_command(command: Sequence[str]) -> Translator:
    """Write a window of -1 as the size of a slot's context, since newer builds refuse -1."""
    total, slots = (flags.count(flags.values_in(command, flag)) for flag in ("--ctx-size", "--parallel"))
    context = total // slots if total and slots else _ASSUMED_CONTEXT
    return lambda fields: {**fields, **{key: context for key in _WINDOWS if fields.get(key) == -1}}


ENGINE = Engine(
    invocation=_invocation,
    weight_files=base.GGUF_FILES,
    likelihoods=False,
    version_at=("/props", "build_info"),
    concurrency=lambda _: _DEFAULT_SLOTS,
    sampling=_sampling,
    sampling_for_command=_sampling_for_command,
    tokens=_TOKEN_RULES,
    unbounded_in_chat=True,
    template_variables=(("enable_thinking", True),),
    check=_check,
    flag_warnings=_FLAGS.warnings,
    check_sampling=_check_sampling,
    check_tools=_check_tools,
    prepare=_prepare,
    lock_variables=("LLAMA_API_KEY", "LLAMA_ARG_API_KEY", "LLAMA_ARG_API_KEY_FILE"),
    is_installed=lambda: bool(console_script.find("llama-server")),
    install="Install llama.cpp, as from conda-forge or Homebrew, or set executable to the path of llama-server",
)
