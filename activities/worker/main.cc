#include "swarmflow/model.h"

int main(int argc, char** argv) { return swarmflow::models::RunWorker(argc, argv); }
