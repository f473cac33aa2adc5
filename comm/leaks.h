/* Keeps Open MPI's own leaks out of LeakSanitizer's report, so that every leak of ours still fails a test.
 * Without the sanitizer these do nothing. */
#pragma once

/* What this thread allocates between the two is excused. */
void leaks_begin_excuse(void);
void leaks_end_excuse(void);
