#!/bin/bash
# The 100-epoch recipe of Xu, Du, Dai and Lee's speech enhancer, an epoch to a process, as BPtrain ran it.
#
#   examples/bptrain-published.sh fea_file=noisy.pfile targ_file=mask.pfile norm_file=noisy.norm \
#     train_sent_range=0-9499 cv_sent_range=9500-9999
#
# Arguments are keys of `dtrain bptrain`, and win over those below. The script stops at the first failure and
# skips finished epochs, so it can be run again or requeued. The environment may set
#
#   DTRAIN   the program (dtrain)          LAUNCH   what goes before it, such as "mpirun -np 4"
#   OUT      the output folder (models)    EPOCHS   how many (100)
set -euo pipefail

out=${OUT:-models}
read -ra launch <<<"${LAUNCH:-}"
mkdir -p "$out"

previous=
for ((epoch = 1; epoch <= ${EPOCHS:-100}; epoch++)); do
  weights=$out/mlp.$epoch.wts
  # The weights appear under their name only when the epoch is done and they are whole.
  if [[ ! -e $weights ]]; then
    echo "Epoch $epoch" >&2
    # The variant suits targets from 0 to 1, such as masks. For log spectra, pass variant=2017 and a lower lrate.
    "${launch[@]}" "${DTRAIN:-dtrain}" bptrain variant=original \
      fea_dim=129 fea_context=11 targ_offset=5 layersizes=1548,2048,2048,2048,129 \
      bunchsize=128 traincache=102400 lrate=1 weightcost=0 dropoutflag=1 visible_omit=0.1 hid_omit=0.2 \
      momentum=0.$((epoch < 11 ? 46 + 4 * epoch : 90)) init_randem_seed=$((27863875 + 345 * (epoch - 1))) \
      "$@" initwts_file="$previous" outwts_file="$weights" log_file="$out/mlp.$epoch.log"
  fi
  previous=$weights
done
