// What the hooks in a Python worker (env/hooks) say, and what they are told. They speak to their agent in the frames of
// base/bytes.hpp, and the agent passes on what is for the head (src/recovery). Paths are real paths.
//
// A PARTY is three fields: the name of a group of processes, its size, and the speaker's place in it. The group "job"
// is that of dlrun's own ranks.
//
//   To the agent
//     hello                                -> RANK WORLD_SIZE ATTEMPT WRITER; the last is -1 without --writer-only
//     store                                -> NODE_RANK RUN_ID PORT HOST...; "none" if dlrun does not serve it
//     warn TEXT
//     stage TARGET PATH                    -> ok; the speaker is about to write a save at PATH
//     unstage PATH;  provisional TARGET MARK  While the file MARK exists, the save has its name but is not whole.
//     append PATH SIZE                     -> ok; until `unstage`, what lies beyond SIZE in that file is not whole
//     backup PATH ID -> ok;  opened PATH ID   Until `unstage ID`, a failure undoes that file, or removes it if empty.
//     tf_config watched|read                  For features/tf_config.
//     imported INDEX MODULE EVENT             For features/preload.
//     step TICK STEP ""|catches|signalled  -> hold, and later a TICK; only once SIGTERM has come to some member
//     counts TOTAL IS_PENDING STILL_MS WAITED_MS OBSERVED_MS CALLS OPTIMIZER_STEPS
//                                             Of collectives, twice a second. `uncounted` takes it back.
//     <- record; the answer is a CollectiveRecord, in frames of three sorts. Lists are "A B C,A B C".
//       group ID NAME MEMBERS COUNT GENERATION IS_ON_GPU IS_THREADED
//       kind GROUP NAME SIZE BYTES PEER PLACE
//       record TOTAL GENERATION AGE_MS TIMEOUT_MS EXCEPTION CALLS
//     traceback TEXT                       -> ok; the exception that ends the speaker, as Python would print it
//
//   To the agent, on a connection of its own for each stop of a debugger. The agent may close it in place of an answer.
//     prompt PLACE main|""                 -> keys | commands, and then a pseudo-terminal's descriptor
//     command                              -> LINE; only without keys
//     leave step|continue|quit
//
//   To the head
//     save PARTY SITE FIRST_WAIT TARGET    -> make | join PATH
//     made PATH                               An empty path has all write in place.
//     next                                 -> flush | publish | follow | done | torn
//     saved TARGET STEP FRAMEWORK IS_MAIN_THREAD  -> ok, once a requeued job would know of it
//     train PARTY IDENTITY CONTEXT GIVEN EARLIER...  -> CALL HAS_FINISHED RESULT [PATH STAMP]...
//     usable DIGITS                        -> PATH; only if there were paths, with a 0 or 1 for each
//     resumable CALL PATH STEP STAMP       -> ok, once a requeued job would know of it
//     result CALL RESULT                      What the hook wants back when the call is made again.
//     trained CALL
//     loaded PATH ONLY_IF_SAVED
//     resume_failed PATH EXCEPTION
//     load_failed PATH EXCEPTION ONLY_IF_SAVED HAS_EARLIER  -> set_aside | ok
//     set_aside PATH NEW_PATH
//     raised EXCEPTION LINES COUNTERS
//
//   Between the agent and the head
//     closed                                  In the name of a connection that took part in a save.
//     reached STEP;  training SIGN;  at_step STEP    The last two are for launcher/head/recorder.hpp.
//     signalled GROUP;  hold GROUP;  held GROUP COUNT TICK;  stop_at GROUP TICK;  no_save
#pragma once

#include <cstdint>

#include "base/bytes.hpp"

namespace dlrun {

// In place of a connection's number.
inline constexpr std::int64_t kAgentItself = 0;

struct HookCall {
  std::int64_t connection = kAgentItself;
  int rank = 0;
  Fields fields;
};

struct HookAnswer {
  std::int64_t connection = kAgentItself;
  Fields fields;
};

}  // namespace dlrun
