# hello/ is a project of its own, which builds against the installed SDK.
swarmflow_library(examples SOURCES actor.cc approval.cc encryption.cc saga.cc LINKS OpenSSL::Crypto swarmflow::sdk)
