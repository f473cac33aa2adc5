# Writes version.h. It runs as a script in every build, so that the commit is never stale.
execute_process(COMMAND git -C ${SOURCE} describe --always --dirty --abbrev=12 --exclude=*
                OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit OR NOT EXISTS ${SOURCE}/.git)
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${HEADER} CONTENT [[
#define DTRAIN_VERSION "@VERSION@"
#define DTRAIN_COMMIT "@commit@"
#define DTRAIN_LIBRARIES "@LIBRARIES@"
]] @ONLY)
