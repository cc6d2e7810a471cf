#!/bin/sh
# Makes the logs in the folder above again. Needs python with inspect-ai, lm-eval and promptfoo on the PATH.
set -eu
recipes=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
cp -r "$recipes"/. "$scratch"
cd "$scratch"
export HF_HOME="$scratch/hf" HF_HUB_OFFLINE=1 HF_DATASETS_OFFLINE=1 HF_HUB_DISABLE_TELEMETRY=1
export INSPECT_CACHE_DIR="$scratch/cache" PROMPTFOO_CONFIG_DIR="$scratch/config"
export PROMPTFOO_DISABLE_TELEMETRY=1 PROMPTFOO_DISABLE_UPDATE=1 PROMPTFOO_DISABLE_SHARING=1
export PROMPTFOO_DISABLE_REMOTE_GENERATION=1

for harness in ${*:-inspect lm-eval promptfoo}; do
    mkdir "$harness"
    case $harness in
    inspect)
        python inspect_tasks.py
        ;;
    lm-eval)
        lm-eval --model dummy --tasks both --include_path lm_eval_tasks --log_samples --output_path out
        mv out/*/* lm-eval
        # The results file describes the machine.
        sed -i -e '/"pretty_env_info"/d' -e "s|$scratch/||g" lm-eval/*.json
        ;;
    promptfoo)
        promptfoo eval --repeat 2 --no-cache --no-share --no-table -o promptfoo/results.json || [ $? = 100 ]
        python -m json.tool --compact promptfoo/results.json | sed "s|$scratch|.|g" > compact
        mv compact promptfoo/results.json
        ;;
    esac
    rm -rf "${recipes:?}/../$harness"
    cp -r "$harness" "$recipes/.."
done
rm -r "$scratch"
