module.exports = class {
  id = () => "fixed-grader";
  callApi = async () => ({
    output: JSON.stringify({ pass: true, score: 0.75, reason: "It says goodbye" }),
    tokenUsage: { total: 30, prompt: 20, completion: 10 },
  });
};
