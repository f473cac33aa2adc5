#include "kernels/cpu/team.h"

/* About what waking the team costs. */
enum { TASK_MIN_OPERATIONS = 1 << 16 };

span span_share(span whole, int index, int shares, size_t grain) {
  size_t grains = (whole.count + grain - 1) / grain;
  size_t first = grains * (size_t)index / (size_t)shares * grain;
  size_t end = grains * ((size_t)index + 1) / (size_t)shares * grain;
  return span_piece(whole, whole.first + first, end - first);
}

int team_tasks(int threads, size_t operations) {
  size_t tasks = operations / TASK_MIN_OPERATIONS + 1;
  return tasks < (size_t)threads ? (int)tasks : threads;
}
