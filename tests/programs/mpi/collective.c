// collective [FAULT RANK]: prints its place in the world and the sum of all ranks. That one rank commits the fault.

#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// Goes through one more collective and MPI_Finalize after SIGTERM, as a program that saves its work does.
static void await_termination(const sigset_t* termination) {
  int received = 0;
  sigwait(termination, &received);
  MPI_Barrier(MPI_COMM_WORLD);
}

// Returns its wait status.
static int run_child(const char* program) {
  int status = 1;
  const pid_t child = fork();
  if (child == 0) {
    execlp(program, program, (char*)NULL);
    _exit(127);
  }
  if (child > 0) waitpid(child, &status, 0);
  return status;
}

static void commit(const char* fault, const char* program) {
  if (strcmp(fault, "abort") == 0) MPI_Abort(MPI_COMM_WORLD, 42);
  if (strcmp(fault, "leave") == 0) _exit(0);
  if (strcmp(fault, "fail") == 0) _exit(7);
  if (strcmp(fault, "kill") == 0) raise(SIGKILL);
  if (strcmp(fault, "child") == 0) _exit(run_child(program));
}

int main(int count, char** arguments) {
  const char* fault = count > 1 ? arguments[1] : "";
  const int saves = strcmp(fault, "save") == 0;
  sigset_t termination;
  sigemptyset(&termination);
  sigaddset(&termination, SIGTERM);
  if (saves) sigprocmask(SIG_BLOCK, &termination, NULL);

  int rank = 0;
  int size = 0;
  int local_rank = 0;
  int local_size = 0;
  int sum = 0;
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_rank(node, &local_rank);
  MPI_Comm_size(node, &local_size);
  MPI_Comm_free(&node);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  char line[80];
  const int length =
      snprintf(line, sizeof line, "%d of %d, local %d of %d, sum %d\n", rank, size, local_rank, local_size, sum);
  if (write(STDOUT_FILENO, line, length) != length) return 1;

  if (saves) await_termination(&termination);
  if (count > 2) MPI_Barrier(MPI_COMM_WORLD);  // Every line is out.
  if (count > 2 && rank == strtol(arguments[2], NULL, 10)) commit(fault, arguments[0]);
  if (count > 2) pause();
  MPI_Finalize();
  if (saves) puts("saved");
  return 0;
}
