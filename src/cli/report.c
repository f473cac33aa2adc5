#include "src/report/report.h"
#include "src/cli/commands.h"

dt_status command_report(config *settings, comm *ranks) {
  (void)ranks;
  return report_write(settings->operands, settings->operand_count, settings->out, stdout);
}
