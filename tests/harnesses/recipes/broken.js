module.exports = class {
  id = () => "echo";
  callApi = async () => ({ error: "the provider broke" });
};
