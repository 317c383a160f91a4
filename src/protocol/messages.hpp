#pragma once

// Everything that the head and the agents say to each other. A job runs in this order:
//
//   down:  Adopt, Prepare        Probe         World, Start         Stop          Dismiss
//   up:                    Ready        Probed               Exited      Cleared          Finished
//
// A further attempt goes back from Cleared to Prepare. FileOperation and FileOperationDone come in at any time after
// Ready, and Calls, Reply, Inspect, Inspected, Count, Progress, Writes, WritesTaken, HookCall and HookAnswer after
// Start.
//
// A change here is a change of protocol: raise kProtocol in version.hpp. A unit test fails until that is done.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.hpp"
#include "base/result.hpp"
#include "plan/network.hpp"
#include "plan/plan.hpp"
#include "protocol/check.hpp"
#include "protocol/file_operations.hpp"
#include "protocol/gpus.hpp"
#include "protocol/hooks.hpp"
#include "protocol/inspection.hpp"
#include "protocol/join.hpp"
#include "protocol/members.hpp"
#include "protocol/prompts.hpp"
#include "protocol/python_installation.hpp"
#include "protocol/snapshot.hpp"
#include "protocol/spec.hpp"
#include "protocol/succession.hpp"
#include "protocol/writes.hpp"

namespace dlrun {

// Between a parent and its child.

struct Heartbeat {
  bool may_pause = false;  // Silence after this one is no sign of a loss.
  // For leases (tree/abstract_link.hpp); 0 on a link without one.
  std::int64_t beat = 0;
  std::int64_t echo = 0;  // The last beat that the sender has had.
  Milliseconds lease_age = 0;
};

// Lets the child send this many more bytes of Output.
struct Credit {
  std::int64_t bytes = 0;
};

// The first message on a link. members[0] is the receiver, and the rest are its descendants.
struct Adopt {
  int agent = 0;
  std::vector<Member> members;
  int fan_out = 0;
  Timeouts timeouts;
  std::string secret;  // The job's, which every later caller must prove.
  HeadState head;
};

// The child's whole branch has no process left and has sent all its output. The parent then closes the link.
struct Finished {};

// Several envelopes in one frame, each encoded as it would be alone.
struct Bundle {
  std::vector<std::string> frames;
};

// Between the head and an ssh relay (launcher/bootstrap/ssh_relay.hpp).

struct Login {
  int agent = 0;
  std::string host;
  std::string user;
  std::optional<int> port;
};

struct LogIn {
  std::vector<std::string> client;  // --ssh.
  std::string directory;            // The head's own.
  std::vector<std::string> remote;  // The command that starts an agent.
  std::vector<Login> logins;
  Timeouts timeouts;
  std::string first_input;  // For that command's stdin.
};

// For the envelope's agent.
struct CancelLogin {};

struct EndLogins {};

struct LoginSaid {
  std::string line;
  bool is_error = false;
};

struct LoginEnded {
  int wait_status = 0;
};

// Orders, from the head to agents.

struct Prepare {
  JobSpec job;
  int attempt = 0;
  int first_agent = 0;  // It holds the ports.
  bool compares_python = false;
};

// Take `count` of these GPUs for the job, in place of those that it has. A count of 0 frees them, and has no answer.
struct Reserve {
  std::vector<std::string> offered;
  int count = 0;
  bool may_wait = false;  // Answer only once they are taken.
};

// Try each of the target's addresses.
struct Probe {
  int round = 0;
  Contact target;
  Milliseconds limit = 0;
  Milliseconds settle = 0;  // Once one address has answered, how much longer to wait for the others.
  Milliseconds delay = 0;   // Before it begins.
};

// `count` nodes with the same number of workers, whose names count up from `first`.
struct HostRange {
  std::string first;
  std::size_t suffix = 0;  // How many letters follow the number.
  int count = 1;
  int workers = 0;
};

// How a World travels.
struct PackedWorld {
  World rest;  // Without hosts and workers.
  std::vector<HostRange> ranges;
};

struct Start {
  NodePlan node;
};

// In place of Start, for a node without ranks, which may import ahead for those that it will get.
struct StandBy {};

// Passes a signal on without ending the job.
struct Signal {
  int number = 0;
};

// Ends the node's processes, beginning with this signal; 0 for SIGTERM after a moment to end by themselves.
struct Stop {
  int signal = 0;
};

// No rank is left in the job: close the services, and free their ports.
struct FreePorts {};

// There is no further attempt, and no rank needs another node any more.
struct Dismiss {};

// The next piece of stdin; empty at its end. One piece is under way at a time.
struct Input {
  std::string bytes;
};

// The answer to these clients' calls.
struct Reply {
  std::vector<std::int64_t> clients;
  Fields fields;
};

struct Addressee {
  int agent = 0;
  std::vector<std::int64_t> clients;
};

// One answer for several nodes. Each parent passes on only what concerns a branch.
struct Replies {
  std::vector<Addressee> addressees;  // Ascending.
  Fields fields;
};

// The answer to a ControlCall.
struct ControlAnswer {
  std::int64_t call = 0;
  Fields fields;
};

// Reports, from agents to the head.

// A request of dlrun-ctl on the agent's node (launcher/ctl/protocol.hpp); without fields, its caller has gone.
struct ControlCall {
  std::int64_t call = 0;
  Fields fields;
};

// A request of docs/client-protocol.md; without fields, the end of that connection.
struct Call {
  std::int64_t client = 0;
  int rank = 0;
  Fields fields;
};

struct Calls {
  int attempt = 0;
  std::vector<Call> calls;
};

// Where a node has the snapshot of --sync.
struct NodeCopy {
  std::string path;             // Empty without --sync.
  std::string store_id;         // Nodes that share a copy have the same.
  std::int64_t had_rank_0 = 0;  // When an earlier job's rank 0 last started there, in nanoseconds; 0 if never.
};

struct Ready {
  std::vector<std::string> gpus;
  std::vector<Interface> interfaces;  // Best first.
  Contact contact;
  Ports ports;
  int cpus = 0;
  std::string host_name;  // The node's own, where the plan may have an address or an alias.
  PythonInstallation python;
  NodeCopy copy;
};

// Why the node is not Ready yet, if that may take as long as Timeouts::provision.
struct Provisioning {
  std::string task;       // "--setup 'make'".
  std::string last_line;  // Of its output.
};

struct Reserved {
  bool is_taken = true;
  std::vector<std::string> ids;  // Empty if no other run is in the way of the plan.
};

// The node cannot run the job.
struct Refused {
  Error error;
};

struct Route {
  std::string target;
  std::string source;   // The address that the kernel chose for this end; empty if the target did not answer.
  std::string failure;  // Why it did not.
};

struct Probed {
  int round = 0;
  std::vector<Route> routes;
};

// What a rank's debugger is doing, or how it has ended the program.
enum class Debugging : std::uint8_t { kNone, kAtPrompt, kQuit, kUnattended };

struct Exited {
  int rank = 0;
  int code = 0;
  int signal = 0;
  std::optional<Error> spawn_error;
  Symptom symptom;
  bool out_of_memory = false;
  Debugging debugging = Debugging::kNone;
  bool is_cut_short = false;  // Its program never came to its end, and the tool of --wrap does not tell why.
};

// Nothing of the attempt is left on the node, and its output is on its way.
struct Cleared {
  bool is_stuck = false;  // Except what SIGKILL could not end.
};

// Some ranks on the node do not catch this signal, and were not sent it.
struct Unheard {
  int signal = 0;
};

// An agent that was lost has been called back, and has no process left.
struct Returned {
  Milliseconds fence = 0;  // For how long the heads before this one may still have ranks, as far as the agent knows.
  LogPosition last_entry;  // Of its Replica.
};

// Someone has sent SIGUSR1 or SIGUSR2 to the node's agent, or to the dlrun that joined the job there.
struct Signalled {
  int number = 0;
  bool at_follower = false;
};

// A rank has asked for the end of the job, as MPI_Abort does.
struct Aborted {
  int rank = 0;
  int code = 0;
  std::string message;
  std::string fault;  // Or it has broken MPI's rules; this says how.
  std::string hint;
};

// Someone, usually the scheduler, told the agent to stop.
struct Interrupted {
  int signal = 0;
};

// Something that many nodes may say alike. The head shows it once.
struct Remark {
  std::string text;
  bool is_detail = false;  // For -v.
};

struct Warning {
  std::string text;
};

// The rank that reads stdin has room for a piece.
struct InputWanted {};

// How the reason begins if the link has timed out.
inline constexpr std::string_view kSilence = "it was silent";

// A parent has lost the envelope's agent, and with it that agent's branch.
struct Lost {
  std::string reason;
  int end = 0;               // Of the branch.
  Milliseconds unheard = 0;  // For how long the parent had not heard from it.
};

enum class Stream : std::uint8_t { kOut, kErr };

struct Output {
  int rank = 0;
  Stream stream = Stream::kOut;
  std::string bytes;          // Empty when the stream has ended in the middle of a line.
  std::int64_t sequence = 0;  // It counts the agent's Output from 1.
  int attempt = 0;            // The head copies it from the envelope.
};

// From a feature on one node to the same on another, by way of the head.

inline constexpr int kEveryNode = -1;

struct PeerMessage {
  int attempt = 0;
  std::string topic;  // The name of the feature.
  int from = 0;       // Node ranks.
  int to = kEveryNode;
  Fields fields;
};

// One of several kinds, whose copying and destruction are compiled once. Inline, they would triple the time that each
// file with messages takes.
template <typename... Kinds>
struct OneOf : std::variant<Kinds...> {
  using Variant = std::variant<Kinds...>;
  using Variant::Variant;
  OneOf();
  OneOf(const OneOf& other);
  OneOf(OneOf&& other) noexcept;
  OneOf& operator=(const OneOf& other);
  OneOf& operator=(OneOf&& other) noexcept;
  ~OneOf();
};

// Concerns only the two ends of a link.
#define DLRUN_LINK_MESSAGES                                                                                         \
  Heartbeat, Bundle, Adopt, Credit, Finished, JoinRequest, JoinAccepted, JoinResult, LogIn, CancelLogin, EndLogins, \
      LoginSaid, LoginEnded, Poll, PollAnswer
// Goes down the tree.
#define DLRUN_ORDERS                                                                                                   \
  Prepare, Reserve, Probe, PackedWorld, Start, StandBy, Signal, Stop, FreePorts, Dismiss, Input, FileOperation, Reply, \
      Replies, PeerMessage, Inspect, Count, WritesTaken, HookAnswer, ToPrompt, InputLineWanted, CheckOrder,            \
      ControlAnswer, Replicate, OutputKept, HoldReports, TakeOver, SnapshotPiece
// Goes up the tree.
#define DLRUN_REPORTS                                                                                            \
  Ready, Reserved, Refused, Probed, Exited, Cleared, Unheard, Returned, Signalled, Aborted, Interrupted, Remark, \
      Warning, InputWanted, Lost, Output, FileOperationDone, Calls, PeerMessage, Inspected, Writes, HookCall,    \
      Progress, CollectiveRecord, GpuTrouble, FromPrompt, InputLine, CheckAnswer, ControlCall, Replicated,       \
      LeaseExpired, Superseded, ReportsHeld, HandedOver, SnapshotWanted, CopySurveyed, Provisioning

using LinkMessage = OneOf<DLRUN_LINK_MESSAGES>;
using Order = OneOf<DLRUN_ORDERS>;
using Report = OneOf<DLRUN_REPORTS>;

inline constexpr int kEveryAgent = -1;

template <typename Content>
struct Envelope {
  int agent = kEveryAgent;  // The receiver on the way down, and the subject on the way up.
  Content message;
  int attempt = 0;  // On the way up: the one that the agent was working on.
};

using LinkEnvelope = Envelope<LinkMessage>;
using OrderEnvelope = Envelope<Order>;
using ReportEnvelope = Envelope<Report>;
using AnyEnvelope = std::variant<LinkEnvelope, OrderEnvelope, ReportEnvelope>;

}  // namespace dlrun
