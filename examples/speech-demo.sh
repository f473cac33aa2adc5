#!/usr/bin/env bash
# Speech enhancement from start to end, with no data of your own: Asterisk's telephone prompts are the speech,
# and SoX makes the noise. On Debian and Ubuntu: apt-get install asterisk-core-sounds-en-wav sox
#
#   examples/speech-demo.sh [FOLDER [key=value ...]]
#
# DTRAIN names the program, and SOUNDS another folder of 8 kHz WAV files. The keys go to the training.
set -euo pipefail

examples=$(cd "$(dirname "$0")" && pwd)
dtrain=${DTRAIN:-$(command -v dtrain || echo "$examples/../build/dtrain")}
sounds=${SOUNDS:-/usr/share/asterisk/sounds/en_US_f_Allison}
out=${1:-runs/speech-demo}

if [[ ! -d $sounds ]] || ! command -v sox >/dev/null; then
  echo "$0 needs $sounds and sox: apt-get install asterisk-core-sounds-en-wav sox" >&2
  exit 2
fi
mkdir -p "$out"/{speech,noise}/{train,test}

# Of the prompts that are speech and last over 1.5 s, every tenth is kept for the test.
count=0
while read -r prompt; do
  if ((count++ % 10)); then part=train; else part="test"; fi
  cp "$prompt" "$out/speech/$part/"
done < <(find "$sounds/" -maxdepth 1 -name '*.wav' -size +24k ! -name '*beep*' ! -name '*tone*' ! -name '*monkeys*' | LC_ALL=C sort)

# `sox -R` makes the same noise on every run.
generate() { sox -R -V1 -n -r 8000 -b 16 "$out/noise/$1.wav" synth 30 "${@:2}" norm -12; }
generate train/white whitenoise
generate train/pink pinknoise
generate train/brown brownnoise
generate test/surf pinknoise tremolo 0.4 70
generate test/fan brownnoise synth square mix 100

# Babble is six stretches of the prompts at once, each at another pitch.
for part in train test; do
  sox -R -V1 "$out/speech/$part"/*.wav "$out/prompts.wav"
  for talker in 0 1 2 3 4 5; do
    sox -R -V1 "$out/prompts.wav" "$out/talker$talker.wav" repeat 1 trim $((7 * talker)) 30 pitch $((200 - 200 * talker))
  done
  sox -R -V1 -m "$out"/talker?.wav "$out/noise/$part/babble.wav"
  rm "$out/prompts.wav" "$out"/talker?.wav
done

"$dtrain" "$examples/speech-demo.ini" clean="$out/speech/train" noise="$out/noise/train" out="$out/run" "${@:2}"
"$dtrain" prepare clean="$out/speech/test" noise="$out/noise/test" rate=8000 snr=0:10 out="$out/test" overwrite=true
"$dtrain" enhance "$out/run/model.safetensors" "$out/test/noisy" "$out/test/enhanced" plot="$out/spectrograms.png" overwrite=true

for side in noisy enhanced; do
  printf '%-9s' "$side"
  "$dtrain" score "$out/test/clean" "$out/test/$side"
done
echo "Listen to $out/test/noisy and $out/test/enhanced, and look at $out/spectrograms.png." >&2
